#pragma once

namespace misrank {

/// What a job will ask of a model. One with two separate towers loads no more, which saves much of a small job's time.
struct Towers {
  bool images = true;
  bool texts = true;
  bool text_gradients = true;
};

}  // namespace misrank
