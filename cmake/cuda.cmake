include(cmake/architectures.cmake)
chosen_architectures(chosen)
set(CMAKE_CUDA_ARCHITECTURES "${chosen}")
if(NOT chosen)
  set(CMAKE_CUDA_ARCHITECTURES OFF)
endif()
# build_backend.py sets CUDACXX to the machine's nvcc, or to the one that it has asked pip for.
set(cure "Put the nvcc of CUDA 12 or 13 on the PATH, build with isolation so that one is "
         "downloaded, or set JAXACTS_CUDA=0.")
find_program(nvcc nvcc NO_CACHE)
if(NOT nvcc AND NOT CMAKE_CUDA_COMPILER AND "$ENV{CUDACXX}" STREQUAL "")
  message(FATAL_ERROR "No nvcc was found. " ${cure})
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "nvcc ${CMAKE_CUDA_COMPILER_VERSION} is too old. " ${cure})
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)

# Device code is always optimised. The host's part of kernels.cu only forwards arguments.
set(CMAKE_CUDA_FLAGS_RELEASE -DNDEBUG)

if(chosen STREQUAL "native")
  set(built ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
elseif(chosen MATCHES "^all")
  set(built ${CMAKE_CUDA_ARCHITECTURES_ALL_MAJOR})
elseif(chosen)
  set(built ${chosen})
else()
  set(machines 80 90)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND machines 100 120)
  endif()
  list(TRANSFORM machines APPEND -real OUTPUT_VARIABLE built)
  set(built 75-real ${built} 80-virtual)
endif()
list(JOIN built " " built)

add_kernel_module(_cuda cuda/module.cc ${cuda_host_sources})
target_compile_definitions(_cuda PRIVATE JAXACTS_ARCHITECTURES="${built}"
                                         JAXACTS_CUDA_VERSION="${CMAKE_CUDA_COMPILER_VERSION}")
set_target_properties(_cuda PROPERTIES LINKER_LANGUAGE CXX)
# The static CUDA runtime stays private, beside whichever one JAX has loaded.
target_link_options(_cuda PRIVATE "LINKER:--exclude-libs,ALL")

# Nothing here needs more than Ampere's PTX, so one pass of the front end serves all later chips.
# float64 needs no more than Turing's, and takes one pass in all.
function(add_default_architectures target dtype)
  set(ptx compute_80)
  if(dtype STREQUAL "Float64")
    set(ptx compute_75)
  endif()
  list(TRANSFORM machines PREPEND "-gencode=arch=${ptx},code=sm_" OUTPUT_VARIABLE later)
  target_compile_options(${target} PRIVATE -gencode=arch=compute_75,code=sm_75 ${later}
                                           -gencode=arch=${ptx},code=${ptx})
endfunction()

foreach(dtype IN LISTS dtypes)
  add_library(cuda_${dtype} STATIC cuda/kernels.cu)
  target_include_directories(cuda_${dtype} PRIVATE cuda/device)
  target_compile_definitions(cuda_${dtype} PRIVATE JAXACTS_DTYPE=k${dtype})
  # Without contraction, the GPU and the emulator round every plain operation alike.
  target_compile_options(cuda_${dtype} PRIVATE --fmad=false -Xfatbin=-compress-all)
  if(NOT chosen)
    add_default_architectures(cuda_${dtype} ${dtype})
  endif()
  target_link_libraries(_cuda PRIVATE cuda_${dtype})
endforeach()
