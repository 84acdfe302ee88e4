# LibTorch's CPU half, from the torch wheel of the Python in MISRANK_PYTHON. find_package(Torch) is no use here: with a
# CUDA wheel it demands a CUDA toolkit, and links libraries that take seconds to load.
if(NOT Python_EXECUTABLE)  # pip sets it
  set(Python_EXECUTABLE python3)
endif()
set(MISRANK_PYTHON ${Python_EXECUTABLE} CACHE STRING "The Python whose torch to build against")
execute_process(COMMAND ${MISRANK_PYTHON} ${CMAKE_CURRENT_LIST_DIR}/find_torch.py OUTPUT_VARIABLE torch
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
list(GET torch 0 torch_root)
list(GET torch 1 torch_version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${torch_root}/version.py)
if(torch_version VERSION_LESS 2.11)
  message(FATAL_ERROR "misrank needs torch 2.11 or later, and ${torch_root} is ${torch_version}. Upgrade it, or use another environment.")
endif()

add_library(libtorch INTERFACE)
target_include_directories(libtorch SYSTEM INTERFACE ${torch_root}/include)
target_link_libraries(libtorch INTERFACE ${torch_root}/lib/libtorch_cpu.so ${torch_root}/lib/libc10.so)
# Without OpenMP, at::parallel_for is serial. At run time the wheel's own libgomp serves both it and our kernels.
target_compile_options(libtorch INTERFACE -fopenmp)
target_link_options(libtorch INTERFACE -fopenmp)
