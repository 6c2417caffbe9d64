# Before 3.25.2, CMake passes no C++20 flag to nvcc. pip reads this line, and installs CMake if the system's is older.
cmake_minimum_required(VERSION 3.25.2...4.5)
project(parlour LANGUAGES CXX)

if(MSVC)
    message(FATAL_ERROR "Parlour's kernels use the vector types of GCC and Clang. Build with MinGW-w64 or clang++.")
endif()

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_subdirectory(csrc)

# Left to itself pybind11 also looks for libpython, and one of another version fails every later configuration.
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_native NO_EXTRAS csrc/bindings/module.cpp)
target_link_libraries(_native PRIVATE parlour_core)
pybind11_add_module(_quantize NO_EXTRAS csrc/bindings/quantize_module.cpp csrc/convert/encoders.cpp)
target_link_libraries(_quantize PRIVATE parlour_options)

option(PARLOUR_CUDA "Build GPU offload if nvcc is found" ON)
if(PARLOUR_CUDA AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
    include(CheckLanguage)
    check_language(CUDA)
    if(CMAKE_CUDA_COMPILER)
        add_subdirectory(csrc/cuda)
    endif()
endif()

install(TARGETS _native _quantize DESTINATION parlour_engine)
install(DIRECTORY resources DESTINATION parlour)
