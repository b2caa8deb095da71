# What every build of ops/ needs: the language, the include paths and the list of activations.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories("${root}" "${CMAKE_BINARY_DIR}/generated")

# An activation is any struct in ops/activations/ whose first member is kName.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${root}" "${root}/ops/activations/*.h")
set(includes "")
set(functors "")
foreach(header IN LISTS headers)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${root}/${header}")
  string(APPEND includes "#include \"${header}\"\n")
  file(READ "${root}/${header}" text)
  string(REGEX MATCHALL "struct [^{;]+{\n  static constexpr char kName" found "${text}")
  list(TRANSFORM found REPLACE "^struct ([A-Za-z0-9]+).*" "\\1")
  list(APPEND functors ${found})
endforeach()
list(JOIN functors ", " functors)
file(CONFIGURE OUTPUT "${CMAKE_BINARY_DIR}/generated/activations.h"
     CONTENT "#pragma once\n${includes}#define JAXACTS_ACTIVATIONS ${functors}\n")

set(ops_sources "${root}/ops/divisor.cc" "${root}/ops/kernel_table.cc")
set(cuda_host_sources "${root}/cuda/map_grid.cc" "${root}/cuda/row_grid.cc" "${root}/cuda/table.cc")

# The significand bits of bfloat16, float16, float32 and float64.
set(all_digits 8 11 24 53)
