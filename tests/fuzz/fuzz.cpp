// Feeds bytes to the reader of the file that FUZZ_FILE names. Anything but a result or a refusal is a finding.

#include <ATen/ATen.h>

#include <fstream>

#include "misrank/base/error.h"
#include "misrank/base/progress.h"
#include "misrank/data/dataset.h"
#include "misrank/io/matrix_file.h"
#include "misrank/load/checkpoint.h"
#include "misrank/load/tokenizer_files.h"
#include "misrank/load/weights.h"
#include "misrank/text/wordpiece.h"

namespace misrank {
namespace {

void try_tokenizer(const Tokenizer& tokenizer) {
  tokenizer.encode("A small dog's [MASK] runs, <|endoftext|> über 犬 12.");
  if (tokenizer.size() < 100'000) tokenizer.whole_words();
}

void read(const fs::path& path) {
  const fs::path extension = path.extension();
  if (extension == ".safetensors" || extension == ".pth") {
    const auto file = open_tensors(path);
    for (const std::string& name : file->names()) file->read(name).sum();
  } else if (extension == ".npy") {
    const MatrixFile file = MatrixFile::open_npy(path);
    file.read(std::array{int64_t{0}, file.rows() - 1});
  } else if (extension == ".toml") {
    open_checkpoint(path);
  } else if (path.filename() == "tokenizer.json" || path.filename() == "merges.txt") {
    ModelFiles files(path.parent_path());
    TokenizerFile file = read_bpe_files(files);
    try_tokenizer(*make_byte_bpe(file.vocabulary, file.merges, 20));
  } else if (path.filename() == "vocab.txt") {
    ModelFiles files(path.parent_path());
    try_tokenizer(*make_wordpiece(read_wordpiece_files(files), {.limit = 20}));
  } else {
    read_dataset({path}).hash();
  }
}

}  // namespace
}  // namespace misrank

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const misrank::fs::path path = misrank::environment("FUZZ_FILE").value_or("");
  misrank::console().write = [](std::string_view) {};
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(data), static_cast<std::streamsize>(size));
  try {
    misrank::read(path);
  } catch (const misrank::InputError&) {            // NOLINT(bugprone-empty-catch): a refusal is a right answer
  } catch (const misrank::fs::filesystem_error&) {  // NOLINT(bugprone-empty-catch): so is one that names a bad path
  }
  return 0;
}
