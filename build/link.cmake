# Links the Go program with the CUDA library. CMakeLists.txt runs this at build time.

# Go's cache does not look inside the library, so its hash goes into a flag.
file(SHA256 "${LIBRARY}" hash)
get_filename_component(library_dir "${LIBRARY}" DIRECTORY)
get_filename_component(cudart_dir "${CUDART}" DIRECTORY)

# NCCL may need a newer libstdc++ than the system's, so ours is linked in and hidden from it.
# NVML's symbols are bound at their first call, once the library has been loaded.
set(link_flags "-static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL -Wl,--as-needed -Wl,-z,lazy")

# Only the link differs from a plain go build, so the two share Go's cache. Go's messages are shown
# only on failure, since go-nvml warns of every deprecated function that it wraps.
execute_process(
  COMMAND "${CMAKE_COMMAND}" -E env CGO_ENABLED=1 "${GO}" build -tags cuda -o "${OUTPUT}"
          "-ldflags=-w -X main.cudaLibrary=${hash} -extld '${CXX}' -extldflags '\"-L${library_dir}\" \"-L${cudart_dir}\" ${link_flags}'"
          ./cmd/epbench
  RESULT_VARIABLE failed ERROR_VARIABLE messages)
if(failed)
  message(FATAL_ERROR "go build failed:\n${messages}")
endif()

# go-nvml turns off the linker's check for missing symbols. Only NVML's own may be missing.
execute_process(COMMAND "${NM}" --undefined-only "${OUTPUT}" OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " U [^\n]+" missing "${symbols}")
list(FILTER missing EXCLUDE REGEX "@| U nvml")
if(missing)
  file(REMOVE "${OUTPUT}")
  message(FATAL_ERROR "Unresolved symbols:${missing}")
endif()
