# The module `_cuda`. CUDA's runtime is linked in, and finds the driver when it is first called, if there is one.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    # A card runs the code of an earlier one with the same major number, and newer cards compile the last.
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
    set(has_default_architectures TRUE)
endif()
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.3)
    message(WARNING "GPU offload needs CUDA 12.3 or later, so it is left out.")
    return()
endif()
if(has_default_architectures AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 120-real)
endif()
# wgmma needs code for sm_90a, which no later card runs.
if(CMAKE_CUDA_ARCHITECTURES STREQUAL "native" AND CMAKE_CUDA_ARCHITECTURES_NATIVE MATCHES "^[0-9]")
    set(CMAKE_CUDA_ARCHITECTURES ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
endif()
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90-real$" 90a-real)
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES REPLACE "^90$" "90a-real;90-virtual")
find_package(CUDAToolkit REQUIRED)
include(sources.cmake)

add_library(cuda_kernels OBJECT ${cuda_kernel_sources})
target_include_directories(cuda_kernels PRIVATE ..)
set_target_properties(cuda_kernels PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
# Contracting a multiply and an add in one kernel but not in another would make results depend on the batch.
target_compile_options(cuda_kernels PRIVATE --fmad=false --expt-relaxed-constexpr)

pybind11_add_module(_cuda NO_EXTRAS ${cuda_module_source} ${cuda_host_sources} $<TARGET_OBJECTS:cuda_kernels>)
target_link_libraries(_cuda PRIVATE parlour_base CUDA::cudart_static)
set_target_properties(_cuda PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 LINKER_LANGUAGE CXX LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
install(TARGETS _cuda DESTINATION parlour_engine)

# The runtime's terms go with it. NVIDIA's installers put them in the toolkit, and its wheels in their metadata.
set(toolkit ${CMAKE_CUDA_COMPILER_TOOLKIT_ROOT})
set(in_wheel nvidia_cuda_runtime*.dist-info/licenses/License.txt)
file(GLOB agreements ${toolkit}/EULA.txt ${toolkit}/*/${in_wheel} ${toolkit}/../../${in_wheel})
if(agreements)
    list(GET agreements 0 agreement)
    install(FILES ${agreement} DESTINATION parlour_engine RENAME cuda-eula.txt)
endif()
