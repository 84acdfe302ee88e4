#include "misrank/load/tokenizer_files.h"

#include <sstream>

namespace misrank {
namespace {

/// Anything but a whole number from 0 is a Json::exception, and one past any vocabulary stays so.
int64_t read_id(const Json& value) {
  return static_cast<int64_t>(std::min<uint64_t>(value.get_ref<const Json::number_unsigned_t&>(), UINT32_MAX));
}

void read_pieces(const Json& table, Vocabulary& vocabulary) {
  vocabulary.pieces.reserve(table.size());
  for (const auto& [piece, id] : table.items()) vocabulary.pieces[piece] = read_id(id);
}

std::pair<std::string, std::string> split_merge(const std::string& line) {
  const size_t space = line.find(' ');
  return {line.substr(0, space), line.substr(space + 1)};
}

/// Runs `read` on a file's JSON, and names the file if that has the wrong structure.
template <typename Read>
void read_structure(const fs::path& path, const Read& read) {
  try {
    read(read_json(path));
  } catch (const Json::exception& error) {
    throw InputError("{}: is not a tokenizer file ({}). Save the tokenizer again.", path.string(), error.what());
  }
}

TokenizerFile read_tokenizer_json(const fs::path& path) {
  TokenizerFile file;
  read_structure(path, [&](const Json& json) {
    const Json& model = json.at("model");
    read_pieces(model.at("vocab"), file.vocabulary);
    for (const Json& token : json.at("added_tokens")) {
      file.vocabulary.added[token.at("content")] = read_id(token.at("id"));
    }
    if (!model.contains("merges")) return;
    for (const Json& merge : model.at("merges")) {
      file.merges.push_back(merge.is_string() ? split_merge(merge) : merge.get<Merges::value_type>());
    }
  });
  return file;
}

void mark_added(Vocabulary& vocabulary, const std::vector<std::string>& tokens) {
  for (const std::string& token : tokens) {
    if (vocabulary.pieces.contains(token)) vocabulary.added[token] = vocabulary.id(token);
  }
}

}  // namespace

Vocabulary read_wordpiece_files(ModelFiles& files) {
  if (!files.checkpoint() && (files.find("tokenizer.json") || !files.find("vocab.txt"))) {
    return read_tokenizer_json(files.require("tokenizer.json")).vocabulary;
  }
  Vocabulary vocabulary;
  int64_t id = 0;
  for (const std::string& piece : read_lines(files.checkpoint().value_or(files.find("vocab.txt").value_or("")))) {
    vocabulary.pieces[piece] = id++;
  }
  mark_added(vocabulary, {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"});
  return vocabulary;
}

TokenizerFile read_bpe_files(ModelFiles& files) {
  if (files.find("tokenizer.json") || !files.find("vocab.json")) {
    return read_tokenizer_json(files.require("tokenizer.json"));
  }
  TokenizerFile file;
  read_structure(files.require("vocab.json"), [&](const Json& json) { read_pieces(json, file.vocabulary); });
  for (const std::string& line : read_lines(files.require("merges.txt"))) {
    if (!line.empty() && !line.starts_with("#version")) file.merges.push_back(split_merge(line));
  }
  mark_added(file.vocabulary, {"<|endoftext|>"});
  return file;
}

std::shared_ptr<Tokenizer> read_clip_tokenizer(ModelFiles& files, int64_t entries, int64_t limit, Cleaning cleaning) {
  const auto& list = files.checkpoint();
  if (!list) {
    TokenizerFile file = read_bpe_files(files);
    return make_clip_bpe(std::move(file.vocabulary), file.merges, limit, cleaning);
  }
  constexpr int64_t unmerged = 2 * 256 + 2;
  Merges merges;
  std::istringstream lines(read_gzip(*list));
  std::string line;
  std::getline(lines, line);  // its version
  while (std::ssize(merges) + unmerged < entries && std::getline(lines, line)) merges.push_back(split_merge(line));
  return make_clip_bpe(clip_vocabulary(merges), merges, limit, cleaning);
}

std::shared_ptr<const Tokenizer> fitted(std::shared_ptr<const Tokenizer> tokenizer, const ModelFiles& files,
                                        int64_t vocabulary, int64_t spare) {
  if (tokenizer->size() > vocabulary || vocabulary - tokenizer->size() > spare) {
    throw InputError(
        "{}: its tokenizer has {} entries, and its vocab_size is {}. Use the tokenizer that it was trained with.",
        files.name(), tokenizer->size(), vocabulary);
  }
  return tokenizer;
}

}  // namespace misrank
