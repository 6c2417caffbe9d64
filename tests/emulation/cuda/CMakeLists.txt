# The module `_cuda` with an emulation of CUDA, so that its kernels run on the CPU. `make emulator-cuda` builds it.
cmake_minimum_required(VERSION 3.20...4.2)
project(parlour_cuda_emulator LANGUAGES CXX)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE -O1)
add_subdirectory(../../../csrc csrc EXCLUDE_FROM_ALL)
include(../../../csrc/cuda/sources.cmake)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

include_directories(BEFORE include)
add_compile_options(-Wno-unknown-pragmas)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
    add_compile_options(-mavx2 -mfma -mf16c)
endif()

# The compiler reports each of the kernels' reads and writes to accesses.cpp, as it would to the thread sanitiser.
# The address sanitiser would leave out a write that follows a read of the same place.
add_library(kernels OBJECT ${cuda_kernel_sources})
set_source_files_properties(${cuda_kernel_sources} PROPERTIES LANGUAGE CXX)
set_target_properties(kernels PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(kernels PRIVATE parlour_options)
target_compile_options(kernels PRIVATE -O2 -fsanitize=thread --param=tsan-instrument-func-entry-exit=0)
add_library(misuses OBJECT misuses.cpp)
target_link_libraries(misuses PRIVATE parlour_options)
target_compile_options(misuses PRIVATE $<TARGET_PROPERTY:kernels,COMPILE_OPTIONS>)

add_library(emulator OBJECT accesses.cpp arithmetic.cpp blocks.cpp hopper.cpp runtime.cpp)
target_link_libraries(emulator PRIVATE parlour_options)
target_compile_options(emulator PRIVATE -O3)

pybind11_add_module(_cuda NO_EXTRAS ${cuda_module_source} ${cuda_host_sources})
set_target_properties(_cuda PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(_cuda PRIVATE kernels misuses emulator parlour_base)
