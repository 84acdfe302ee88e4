#include "misrank/load/checkpoint.h"

#include "misrank/load/opened.h"

namespace misrank {

ModelSource open_checkpoint(const std::string& name) {
  const auto opened = std::make_shared<const OpenedModel>(name);
  ModelSource source = outline(opened->outline(), opened->blueprint().architecture + opened->stages().describe());
  source.convolutional = opened->blueprint().convolutional;
  source.commit = opened->files().commit();
  source.hash = opened->files().hash();
  source.load = [opened](const nn::Execution& execution, Towers towers) { return opened->build(execution, towers); };
  return source;
}

}  // namespace misrank
