# Compile time. Every translation unit pays about four seconds for LibTorch's headers, even when they are precompiled,
# so the sources of a directory are compiled together. Names in their anonymous namespaces must therefore differ.
set(CMAKE_UNITY_BUILD ON CACHE BOOL "Compile the sources of a directory together")

# Adds the .cpp files of each directory to the target, in unity groups small enough to keep a one-file edit quick.
function(add_source_directories target)
  set(max_group_size 10)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(directory ${ARGN})
    file(GLOB sources CONFIGURE_DEPENDS ${directory}/*.cpp)
    target_sources(${target} PRIVATE ${sources})
    list(LENGTH sources source_count)
    math(EXPR group_count "(${source_count} + ${max_group_size} - 1) / ${max_group_size}")
    string(MAKE_C_IDENTIFIER ${directory} prefix)
    set(index 0)
    foreach(source ${sources})
      math(EXPR group "${index} * ${group_count} / ${source_count}")
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${prefix}_${group})
      math(EXPR index "${index} + 1")
    endforeach()
  endforeach()
endfunction()

# A precompiled header is shared only between targets with the same flags, and executables would get -fPIE.
set(CMAKE_CXX_COMPILE_OPTIONS_PIE ${CMAKE_CXX_COMPILE_OPTIONS_PIC})

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endif()
