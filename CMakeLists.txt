cmake_minimum_required(VERSION 3.26)
project(jaxacts LANGUAGES CXX)

option(JAXACTS_CUDA "Build the CUDA kernels" ON)
option(JAXACTS_CPU "Build the CPU kernels" ON)
option(JAXACTS_EMULATOR "Build the interpreter that runs the CUDA kernels' PTX on the CPU" OFF)
option(JAXACTS_ALL_MACHINES "Build for every GPU and instruction set, and not for this machine's" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
include(cmake/ops.cmake)

# Each target names its own optimisation. That leaves none to nanobind, which runs only on import.
set(CMAKE_CXX_FLAGS_RELEASE -DNDEBUG)

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
  OUTPUT_VARIABLE jaxlib_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT jaxlib_folder)
  message(FATAL_ERROR "jaxlib's FFI headers are needed: install jaxlib, or build with isolation.")
endif()

add_library(ffi OBJECT ffi/call.cc ffi/decode_map.cc ffi/decode_rows.cc ${ops_sources})
target_include_directories(ffi SYSTEM PUBLIC "${jaxlib_folder}/include")
target_compile_options(ffi PUBLIC -O2)
set_target_properties(ffi PROPERTIES UNITY_BUILD ON)

function(add_kernel_module name)
  set(CMAKE_UNITY_BUILD ON)  # These small files spend their time on the same large headers.
  nanobind_add_module(${name} STABLE_ABI NOMINSIZE NB_DOMAIN jaxacts ${ARGN})
  target_link_libraries(${name} PRIVATE ffi)
  install(TARGETS ${name} LIBRARY DESTINATION jaxacts)
endfunction()

if(JAXACTS_CUDA AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  include(cmake/cuda.cmake)
endif()

if(JAXACTS_CPU)
  include(cmake/cpu.cmake)
  add_kernel_module(_cpu cpu/module.cc cpu/parallel.cc)
  link_cpu_kernels(_cpu)
endif()
