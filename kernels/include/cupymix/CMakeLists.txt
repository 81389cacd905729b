# Builds the library cupymix::distance. Use it with add_subdirectory.
cmake_minimum_required(VERSION 3.24)
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80 90)
endif()
project(cupymix_distance LANGUAGES CXX CUDA)

# cuBLAS may come with the toolkit or from NVIDIA's wheel; for the wheel, add its folder to CMAKE_PREFIX_PATH.
find_package(CUDAToolkit REQUIRED)
find_path(CUPYMIX_CUBLAS_INCLUDE cublas_v2.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
find_library(CUPYMIX_CUBLAS NAMES cublas libcublas.so.${CUDAToolkit_VERSION_MAJOR}
             HINTS ${CUDAToolkit_LIBRARY_DIR} REQUIRED)

add_library(cupymix_distance STATIC src/index_list.cu src/controlled.cu src/direct.cu src/products.cpp)
add_library(cupymix::distance ALIAS cupymix_distance)
set_target_properties(cupymix_distance PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features(cupymix_distance PUBLIC cxx_std_17 PRIVATE cuda_std_17)
target_include_directories(cupymix_distance PUBLIC .. ${CUDAToolkit_INCLUDE_DIRS} ${CUPYMIX_CUBLAS_INCLUDE})
target_include_directories(cupymix_distance PRIVATE ../..)
target_link_libraries(cupymix_distance PUBLIC ${CUPYMIX_CUBLAS} CUDA::cudart_static)

# Each path is a translation unit of its own, so that it keeps its flags.
set_source_files_properties(src/index_list.cu PROPERTIES COMPILE_OPTIONS --use_fast_math)
set_source_files_properties(src/controlled.cu src/direct.cu PROPERTIES COMPILE_OPTIONS
                            "--ftz=false;--fmad=false;--prec-div=true;--prec-sqrt=true")
