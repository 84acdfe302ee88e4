#include "misrank/attacks/preparation.h"

#include "misrank/base/progress.h"

namespace misrank {

at::Tensor Preparation::complete(State state, int64_t done,
                                 const std::function<void(int64_t done, const State&)>& keep) const {
  Progress progress(label, static_cast<double>(steps), static_cast<double>(done));
  while (done < steps) {
    advance(done++, state);
    if (keep) keep(done, state);
    progress.update(static_cast<double>(done));
  }
  return result(state);
}

}  // namespace misrank
