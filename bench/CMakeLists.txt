add_executable(bench_step step.cpp)
target_link_libraries(bench_step PRIVATE misrank_core)

if(NOT MISRANK_CORE_ONLY)
  foreach(name rerank ranks)
    add_executable(bench_${name} ${name}.cpp)
    target_link_libraries(bench_${name} PRIVATE misrank_runs)
  endforeach()
endif()
