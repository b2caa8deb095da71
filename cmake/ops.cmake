# What every build of ops/ needs: the language, the include path and the shared sources.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories("${root}")

set(ops_sources "${root}/ops/divisor.cc" "${root}/ops/kernel_table.cc")
set(cuda_host_sources "${root}/cuda/map_grid.cc" "${root}/cuda/row_grid.cc" "${root}/cuda/table.cc")

set(dtypes Bfloat16 Float16 Float32 Float64)
