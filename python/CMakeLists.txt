set(Python_EXECUTABLE ${MISRANK_PYTHON})
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

Python_add_library(_core MODULE WITH_SOABI)
add_source_directories(_core src)
target_link_libraries(_core PRIVATE misrank_cli ${torch_root}/lib/libtorch_python.so)
# Only the module's entry point is exported, so nothing of ours can clash with another extension.
set_target_properties(_core PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

# The package finds LibTorch wherever torch is when it runs, and checks that it is this version.
file(GENERATE OUTPUT torch_version.txt CONTENT ${torch_version})
install(TARGETS _core misrank DESTINATION misrank)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/torch_version.txt DESTINATION misrank)
if(SKBUILD)
  install(FILES _misrank_launcher.py DESTINATION .)
endif()
