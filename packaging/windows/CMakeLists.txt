# The engine for Windows, without its Python bindings. cross_compile.sh builds it.
cmake_minimum_required(VERSION 3.20...4.2)
project(parlour_windows LANGUAGES CXX)

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
add_subdirectory(../../csrc csrc)
add_executable(driver ../../tests/emulation/driver.cpp ../../csrc/convert/encoders.cpp)
target_link_libraries(driver PRIVATE parlour_core)
add_executable(platform_check platform_check.cpp ../../csrc/core/platform_windows.cpp)
target_link_libraries(platform_check PRIVATE parlour_options)
