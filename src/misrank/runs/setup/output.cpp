#include "misrank/runs/setup/output.h"

#include <algorithm>
#include <cctype>

#include "misrank/base/error.h"

namespace misrank {

fs::path create_output(fs::path path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (is_full(error)) throw fs::filesystem_error("cannot be made", path, error);
  if (error) throw InputError("--out {}: cannot be made: {}. Choose another place.", path.string(), error.message());
  return path;
}

void check_inputs_survive(const Options& options, const Dataset& dataset) {
  if (!dataset.scanned.empty() && is_inside(options.out, dataset.scanned)) {
    throw InputError("--out {}: lies inside the data, {}. Choose a place outside it.", options.out,
                     dataset.scanned.string());
  }
  if (!options.overwrite || !fs::exists(options.out)) return;
  if ((options.data && is_inside(*options.data, options.out)) ||
      std::ranges::any_of(dataset.items,
                          [&](const Item& item) { return !item.pixels && is_inside(item.image, options.out); })) {
    throw InputError("--out {}: holds the data, which --overwrite could destroy. Choose another folder.", options.out);
  }
}

void check_new_file(const Options& options) {
  if (fs::exists(options.out) && !options.overwrite) {
    throw InputError("--out {}: already exists. Choose another name, or replace it with --overwrite.", options.out);
  }
}

std::string plain_name(std::string name) {
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
  return name;
}

}  // namespace misrank
