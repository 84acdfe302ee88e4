# The parsers, compiled again by clang with libFuzzer and the sanitizers. The rest comes from the ordinary build.
cmake_minimum_required(VERSION 4.4)
project(misrank_fuzz LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
get_filename_component(PROJECT_SOURCE_DIR ../.. ABSOLUTE)
include(../../cmake/Torch.cmake)
include(../../cmake/Libraries.cmake)

set(parsers
    io/json io/matrix_file io/pickle io/pickled_data io/safetensors io/table io/toml io/torch_file
    text/bpe text/cleaning text/unicode text/vocabulary text/wordpiece text/words
    load/config load/image_input load/model_files load/stages load/tokenizer_files
    data/annotations data/captioned data/dataset data/layouts/caption_rows data/layouts/cifar data/layouts/coco
    data/layouts/flickr_tokens data/layouts/karpathy data/layouts/label_table data/layouts/landmarks data/layouts/snli_ve)
list(TRANSFORM parsers REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/misrank/\\1.cpp")
add_executable(fuzz fuzz.cpp ${parsers})
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_compile_options(fuzz PRIVATE -O1 -gline-tables-only ${sanitizers})
target_link_options(fuzz PRIVATE ${sanitizers})
target_include_directories(fuzz PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_precompile_headers(fuzz PRIVATE <ATen/ATen.h> <fmt/format.h> <nlohmann/json.hpp>)
set(built ${PROJECT_SOURCE_DIR}/build/src/misrank)
target_link_libraries(fuzz PRIVATE ${built}/libmisrank_runs.a ${built}/libmisrank_core.a PkgConfig::system libtorch
                      ${CSV_LIBRARY} gomp)
