cmake_minimum_required(VERSION 3.26)
project(jaxacts LANGUAGES CXX)

option(JAXACTS_CUDA "Build the CUDA kernels" ON)
option(JAXACTS_EMULATOR "Build the CUDA kernels for the CPU too, to test them" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
include(cmake/ops.cmake)

# Gives the folder of an installed Python package without importing it, or nothing.
function(find_python_folder variable package)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(*list(u.find_spec('${package}').submodule_search_locations)[:1])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${variable} "${folder}" PARENT_SCOPE)
endfunction()

find_python_folder(jaxlib_folder jaxlib)
if(NOT jaxlib_folder)
  message(FATAL_ERROR "jaxlib's FFI headers are needed: install jaxlib, or build with isolation.")
endif()

add_library(ffi OBJECT ffi/call.cc ffi/decode_map.cc ffi/decode_rows.cc ${ops_sources})
target_include_directories(ffi SYSTEM PUBLIC "${jaxlib_folder}/include")

function(add_kernel_module name)
  nanobind_add_module(${name} STABLE_ABI NOMINSIZE NB_DOMAIN jaxacts ${ARGN})
  target_link_libraries(${name} PRIVATE ffi)
  install(TARGETS ${name} LIBRARY DESTINATION jaxacts)
endfunction()

if(JAXACTS_CUDA AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
  include(cmake/cuda.cmake)
endif()

include(cmake/cpu.cmake)

if(JAXACTS_EMULATOR)
  include(cmake/emulator.cmake)
  add_kernel_module(_emulator tests/emulator/module.cc)
  link_emulated_kernels(_emulator -O1)
endif()
