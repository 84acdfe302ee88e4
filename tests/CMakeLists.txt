find_package(GTest REQUIRED)
find_library(RAPIDCHECK rapidcheck REQUIRED)

add_executable(core_tests)
add_source_directories(core_tests core)
target_link_libraries(core_tests PRIVATE misrank_core GTest::gmock GTest::gtest_main ${RAPIDCHECK})
target_precompile_headers(core_tests REUSE_FROM misrank_core)

add_library(simulated_gpu SHARED simulated_gpu.cpp)
target_link_libraries(simulated_gpu PRIVATE libtorch)
add_library(simulated_driver SHARED simulated_driver.cpp)
target_compile_definitions(simulated_driver PRIVATE COMPILER="${CMAKE_CXX_COMPILER}"
                           HEADER="${CMAKE_CURRENT_SOURCE_DIR}/simulated_cuda.h")
set_target_properties(simulated_gpu simulated_driver PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

if(NOT MISRANK_CORE_ONLY)
  add_executable(probe probe.cpp)
  target_link_libraries(probe PRIVATE misrank_runs)
  target_precompile_headers(probe REUSE_FROM misrank_runs)
endif()
