#include "settings.h"

#include <fcntl.h>
#include <nccl.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "scheduler.h"

namespace standin {
namespace {

std::string text_from(const std::string& name, const char* otherwise = "") {
  const char* const text = getenv(name.c_str());
  return text && *text ? text : otherwise;
}

int64_t number_from(const std::string& name, int64_t otherwise, int64_t least) {
  const std::string text = text_from(name);
  if (text.empty()) return otherwise;
  char* end;
  const int64_t number = strtoll(text.c_str(), &end, 10);
  if (*end || number < least)
    emulator::fail("%s=%s must be a number from %d up", name.c_str(), text.c_str(), int(least));
  return number;
}

Gin read_gin() {
  const std::string text = text_from("EPBENCH_STANDIN_GIN", "full");
  if (text != "none" && text != "rail" && text != "full")
    emulator::fail("EPBENCH_STANDIN_GIN must be none, rail or full");
  return text == "none" ? Gin::kNone : text == "rail" ? Gin::kRail : Gin::kFull;
}

Injection read_injection() {
  const std::string text = text_from("EPBENCH_STANDIN_FAIL");
  Injection injection;
  if (text.empty()) return injection;
  char call[64];
  int length = 0;
  sscanf(text.c_str(), "%63[^:]:%d:%d%n", call, &injection.nth, &injection.device, &length);
  injection.sticks = text.substr(length) == ":sticky";
  if (!length || (text[length] && !injection.sticks))
    emulator::fail("EPBENCH_STANDIN_FAIL must be CALL:NTH:DEVICE[:sticky]");
  injection.call = call;
  return injection;
}

Settings read_settings() {
  Settings s;
  s.gpus = number_from("EPBENCH_STANDIN_GPUS", 2, 0);
  s.sms = number_from("EPBENCH_STANDIN_SMS", 2, 1);
  s.memory_bytes = number_from("EPBENCH_STANDIN_MEMORY_MB", 1024, 1) << 20;
  s.peer_group = number_from("EPBENCH_STANDIN_PEERS", 1024, 1);
  s.host = number_from("EPBENCH_STANDIN_HOST", 0, 0);
  s.nccl_version = number_from("EPBENCH_STANDIN_NCCL", NCCL_VERSION_CODE, 0);
  s.lsa = number_from("EPBENCH_STANDIN_LSA", 1, 0);
  s.gin = read_gin();
  s.seed = number_from("EPBENCH_STANDIN_SEED", 1, 0);
  s.injection = read_injection();
  s.log = text_from("EPBENCH_STANDIN_LOG");
  s.kernels = text_from("EPBENCH_STANDIN_KERNELS");
  s.hardware_queues = number_from("CUDA_DEVICE_MAX_CONNECTIONS", 8, 1);
  return s;
}

std::string formatted(const char* format, va_list values) {
  char text[512];
  vsnprintf(text, sizeof text, format, values);
  return text;
}

}  // namespace

const Settings& settings() {
  static const Settings& read = *new Settings(read_settings());
  return read;
}

// Each line is one write, so that processes can share the file.
void log(const char* format, ...) {
  if (settings().log.empty()) return;
  static const int file = open(settings().log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  va_list values;
  va_start(values, format);
  const std::string line = formatted(format, values) + "\n";
  va_end(values);
  if (write(file, line.data(), line.size()) < 0) emulator::fail("cannot write %s", settings().log.c_str());
}

void violation(const char* format, ...) {
  va_list values;
  va_start(values, format);
  const std::string text = formatted(format, values);
  va_end(values);
  log("violation %s", text.c_str());
  fprintf(stderr, "stand-in: %s\n", text.c_str());
}

}  // namespace standin
