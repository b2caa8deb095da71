# The CPU kernels under AddressSanitizer, without Python or XLA. ../test_sanitizer.py builds this.
cmake_minimum_required(VERSION 3.26)
project(jaxacts_sanitizer LANGUAGES CXX)
include(../../../cmake/ops.cmake)
include(../../../cmake/cpu.cmake)

# Stack variables need no guards here, and they would double the build time.
add_compile_options(-fsanitize=address $<$<CXX_COMPILER_ID:GNU>:--param=asan-stack=0>
                    -fno-sanitize-address-use-after-scope)
add_link_options(-fsanitize=address)
list(FILTER cpu_sources EXCLUDE REGEX builds.cc)
add_executable(sanitized main.cc checks.cc ${ops_sources} ${cpu_sources})
set_target_properties(sanitized PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(sanitized PRIVATE "${root}/cpu/host")
# The fallback leaves launchers out, so this takes the processor's own instructions. With only one
# set of them, nothing need be inlined by force, which would quadruple the build time.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_options(sanitized PRIVATE -march=native)
endif()
target_compile_definitions(sanitized PRIVATE JAXACTS_INLINED=)
