# What the CUDA module is made of. The CUDA emulator builds the same files.
file(GLOB cuda_kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*.cu)
file(GLOB cuda_host_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
set(cuda_module_source ${CMAKE_CURRENT_LIST_DIR}/../bindings/cuda_module.cpp)
