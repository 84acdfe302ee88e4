add_library(misrank_cli STATIC arguments.cpp config.cpp program.cpp)
target_include_directories(misrank_cli PUBLIC .)
target_link_libraries(misrank_cli PUBLIC misrank_runs PRIVATE CLI11::CLI11)
target_precompile_headers(misrank_cli REUSE_FROM misrank_runs)

add_executable(misrank main.cpp)
target_link_libraries(misrank PRIVATE misrank_cli)
