#pragma once

// Ordinary data in pickles. These throw PickleError for what is damaged.

#include <ATen/core/Tensor.h>

#include "misrank/io/json.h"
#include "misrank/io/pickle.h"

namespace misrank {

/// A NumPy array or scalar of numbers. Undefined for anything else.
at::Tensor numpy_array(const Pickled& value);

/// Dictionaries, lists, texts and numbers. An array of up to `longest_array` numbers is a flat list; anything else is
/// null.
Json plain_data(const Pickled& value, int64_t longest_array);

}  // namespace misrank
