# Links the Go program with the CUDA library. CMakeLists.txt runs this at build time.

# Go's cache does not look inside the library, so its hash goes into a flag.
file(SHA256 "${LIBRARY}" hash)
get_filename_component(library_dir "${LIBRARY}" DIRECTORY)
get_filename_component(cudart_dir "${CUDART}" DIRECTORY)

# NCCL may need a newer libstdc++ than the system's, so ours is linked in and hidden from it.
# NVML's symbols are bound at their first call, once the library has been loaded.
set(link_flags "-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL -Wl,--as-needed -Wl,-z,lazy")

execute_process(
  COMMAND "${CMAKE_COMMAND}" -E env CGO_ENABLED=1 "CC=${CC}" "CXX=${CXX}"
          "CGO_LDFLAGS=-O2 -g '-L${library_dir}' '-L${cudart_dir}'"
          "${GO}" build -tags cuda -o "${OUTPUT}"
          "-ldflags=-X main.cudaLibrary=${hash} -extldflags '${link_flags}'" ./cmd/epbench
  COMMAND_ERROR_IS_FATAL ANY)

# go-nvml turns off the linker's check for missing symbols. Only NVML's own may be missing.
execute_process(COMMAND "${NM}" --undefined-only "${OUTPUT}" OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " U [^\n]+" missing "${symbols}")
list(FILTER missing EXCLUDE REGEX "@| U nvml")
if(missing)
  file(REMOVE "${OUTPUT}")
  message(FATAL_ERROR "Unresolved symbols:${missing}")
endif()
