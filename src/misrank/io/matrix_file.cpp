#include "misrank/io/matrix_file.h"

#include <ATen/ATen.h>
#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cstring>
#include <regex>

#include "misrank/base/error.h"

namespace misrank {

MatrixFile MatrixFile::open_npy(const fs::path& path) {
  const Descriptor file(path, O_RDONLY);
  std::string start(1024, '\0');
  start.resize(std::max<ssize_t>(pread(file.get(), start.data(), start.size(), 0), 12));
  const size_t before = start[6] == 1 ? 10 : 12;  // the header, by the format's version
  uint32_t length = 0;
  std::memcpy(&length, &start[8], before - 8);
  const std::string header = start.substr(before, length);
  std::smatch type;
  std::smatch shape;
  if (!start.starts_with("\x93NUMPY") || !std::regex_search(header, type, std::regex(R"('descr': '<f([248])')")) ||
      !std::regex_search(header, shape, std::regex(R"('shape': \((\d{1,12}), (\d{1,12})\))")) ||
      !header.contains("'fortran_order': False")) {
    throw InputError(
        "{}: expected a 2-D array of floats, row by row. Save it with numpy.save(path, numpy.ascontiguousarray(rows, "
        "'float32')).",
        path.string());
  }
  return {path,
          path.string(),
          {std::stol(shape[1]), std::stol(shape[2])},
          type[1] == "2"   ? at::kHalf
          : type[1] == "4" ? at::kFloat
                           : at::kDouble,
          before + length};
}

MatrixFile::MatrixFile(const fs::path& path, std::string what, const std::vector<int64_t>& shape, at::ScalarType type,
                       uint64_t begin)
    : file_(std::make_shared<const Descriptor>(path, O_RDONLY)), what_(std::move(what)), type_(type), begin_(begin) {
  if (shape.size() != 2 || shape[0] < 1 || shape[1] < 1 || shape[0] > INT32_MAX) {
    throw InputError("{}: has shape {}. Expected a row for each item, and under 2 billion.", what_, shape);
  }
  rows_ = shape[0];
  width_ = shape[1];
  if (double(begin) + double(rows_) * double(width_) * double(at::elementSize(type)) > double(fs::file_size(path))) {
    throw InputError("{}: ends before its {} rows do. Copy or save it again.", what_, rows_);
  }
}

at::Tensor MatrixFile::read(std::span<const int64_t> numbers) const {
  const at::Tensor rows = at::empty({std::ssize(numbers), width_}, type_);
  const size_t row_bytes = width_ * at::elementSize(type_);
  constexpr size_t most_bytes = size_t{1} << 30;  // in one call
  for (size_t first = 0, end = 1; first < numbers.size(); first = end++) {
    while (end < numbers.size() && numbers[end] == numbers[end - 1] + 1 && (end - first) * row_bytes < most_bytes)
      ++end;
    const size_t bytes = (end - first) * row_bytes;
    if (pread(file_->get(), static_cast<char*>(rows.data_ptr()) + first * row_bytes, bytes,
              static_cast<off_t>(begin_ + numbers[first] * row_bytes)) != static_cast<ssize_t>(bytes)) {
      throw InputError("{}: cannot be read at row {}. Check that nothing is changing it.", what_, numbers[first]);
    }
  }
  return rows.to(at::kFloat);
}

}  // namespace misrank
