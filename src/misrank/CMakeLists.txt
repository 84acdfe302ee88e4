# The core: tensors and token ids in, tensors out.
add_library(misrank_core STATIC)
add_source_directories(misrank_core base kernels cuda nn nn/tuned nn/gpu models metrics attacks attacks/papers attacks/ranking
                       training)
target_include_directories(misrank_core PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(misrank_core PUBLIC libtorch)
target_precompile_headers(misrank_core PRIVATE <ATen/ATen.h> <fmt/format.h>)

file(GLOB simd_sources CONFIGURE_DEPENDS kernels/simd/*.cpp)
function(add_instruction_set name)
  add_library(misrank_${name} OBJECT ${simd_sources})
  set_target_properties(misrank_${name} PROPERTIES UNITY_BUILD OFF)  # these include no LibTorch header
  target_include_directories(misrank_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_definitions(misrank_${name} PRIVATE MISRANK_ISA=${name} MISRANK_ISA_NAME="${name}")
  target_compile_options(misrank_${name} PRIVATE -O3 -fopenmp -fvisibility=hidden -fno-strict-aliasing -ffp-contract=fast -fno-math-errno -mavx2 -mfma ${ARGN})
  target_sources(misrank_core PRIVATE $<TARGET_OBJECTS:misrank_${name}>)
endfunction()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  add_instruction_set(avx2)
  add_instruction_set(avx512 ${avx512})
  add_instruction_set(avx512_bf16 ${avx512} -mavx512bf16 -mavx512vnni)
endif()

if(MISRANK_CORE_ONLY)
  return()
endif()

# The rest: files and people.
add_library(misrank_runs STATIC)
add_source_directories(misrank_runs io text load load/families data data/layouts runs runs/setup runs/encode runs/folder
                       runs/score runs/craft runs/import runs/audit runs/train report report/page)
target_compile_definitions(misrank_runs PUBLIC MISRANK_VERSION="${PROJECT_VERSION}")
# SentencePiece must come before LibTorch. Both export FLAGS_minloglevel, and the former's is larger: bound to LibTorch's,
# it overwrites the flags beside that, one of which then turns errors into aborts.
target_link_libraries(misrank_runs PUBLIC PkgConfig::system misrank_core nlohmann_json::nlohmann_json ${CSV_LIBRARY})
# The page's templates and style become constants.
foreach(name template.html charts.html tables.html style.css)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page/${name})
  file(READ report/page/${name} text)
  get_filename_component(stem ${name} NAME_WE)
  string(APPEND page_files "constexpr const char* page_${stem} = R\"file(${text})file\";\n")
endforeach()
file(CONFIGURE OUTPUT generated/page_files.h CONTENT "@page_files@" @ONLY)
target_include_directories(misrank_runs SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated ${MUSTACHE_FOLDER})
target_precompile_headers(misrank_runs PRIVATE <ATen/ATen.h> <fmt/format.h> <nlohmann/json.hpp>)
