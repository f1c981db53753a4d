// What the runner and the stand-in runtime share, as one file, which compiles fastest.
#include "block.cc"
#include "context.cc"
#include "exchange.cc"
#include "gin_endpoint.cc"
#include "grid.cc"
#include "link.cc"
#include "scheduler.cc"
