#include <ATen/ATen.h>

#include <algorithm>
#include <numeric>

#include "misrank/base/progress.h"
#include "misrank/load/families/cifar.h"
#include "misrank/runs/commands.h"
#include "misrank/runs/encode/image_stream.h"
#include "misrank/runs/folder/record.h"
#include "misrank/runs/setup/machine.h"
#include "misrank/runs/setup/open_data.h"
#include "misrank/runs/setup/output.h"
#include "misrank/runs/train/training_folder.h"

namespace misrank {
namespace {

/// The items to learn from.
struct Examples {
  std::vector<const Item*> items;
  std::vector<std::string> classes;  // in the order of the model's scores
  std::vector<int64_t> labels;       // empty without classes
};

Examples examples_of(const Dataset& dataset, const Options& options, bool labelled) {
  Examples examples;
  std::map<std::string, int64_t> numbers;
  for (const Item& item : dataset.items) {
    if (item.role != Role::junk) examples.items.push_back(&item);
  }
  if (!labelled) return examples;
  for (const Item* item : examples.items) {
    if (item->label.empty() || dataset.has_captions()) {
      throw InputError(
          "Training needs images with classes, and this data has none. Use such data, or --adversarial fare.");
    }
    if (item->role != Role::both && !options.split) {
      throw InputError(
          "The data has only queries and a gallery, which are for testing. Add training rows, or use --split all.");
    }
    numbers[item->label];
  }
  for (size_t number = 0; number < dataset.classes.size(); ++number) numbers[std::to_string(number)];
  if (numbers.size() < 2) throw InputError("Training needs at least two classes. Add images of another.");
  for (auto& [label, number] : numbers) {
    number = std::ssize(examples.classes);
    examples.classes.push_back(dataset.classes.empty() ? label : dataset.classes[number]);
  }
  for (const Item* item : examples.items) examples.labels.push_back(numbers.at(item->label));
  return examples;
}

/// Gives the model the paper's head. One that it has keeps its bottleneck, and its classifier if that has the right
/// size.
void fit_head(ModelContents& start, const OpenedModel& base, const Recipe& recipe, int64_t classes,
              const nn::Parameters::Source& initial) {
  const Stages& stages = base.stages();
  HeadConfig head{.bottleneck = recipe.settings.count("bottleneck"), .parts = stages.parts};
  if (stages.head && !stages.early_names) {
    if (recipe.settings.was_assigned("bottleneck")) {
      throw IdleOption("--set bottleneck", "the model has a head already");
    }
    head = *stages.head;
  } else {
    head.inputs = feature_width(base.outline(), stages.head ? Stage::pooled : Stage::descriptor) / stages.parts;
  }
  if (stages.early_names) {
    std::erase_if(start.weights, [](const auto& weight) {
      return weight.first.starts_with("classifier.") || weight.first.starts_with("model.fc.");
    });
  }
  head.classes = classes;
  const auto keep_or_make = [&](const std::string& name, at::IntArrayRef shape) {
    at::Tensor& weight = start.weights[name];
    if (!weight.defined() || weight.sizes() != shape) weight = initial(name, shape);
    return weight;
  };
  with_head({}, head, {keep_or_make, {.tuned = false}});
  start.whitening.clear();  // it was learned for other features
}

struct Start {
  ModelContents contents;
  Recipe recipe;
  std::string hash;
};

Start plan_start(const Options& options, const Examples& examples) {
  const int64_t classes = std::ssize(examples.classes);
  const std::string& name = options.models.at(0);
  if (options.find_model && options.find_model(name, false)) {
    throw InputError(
        "{}: train takes a hub name, a folder or a description, and no Python model. Name the model's files.", name);
  }
  const auto initial = [seed = options.seed.value_or(0)](const std::string& tensor, at::IntArrayRef shape) {
    return initial_tensor(tensor, shape, seed);
  };
  RecipeRequest request{.images = std::ssize(examples.items),
                        .adversarial = options.adversarial,
                        .epochs = options.epochs,
                        .batch = options.batch,
                        .attack = options.attack};
  if (const auto untrained = untrained_cifar(name, std::max<int64_t>(classes, 1), initial)) {
    request.from_scratch = true;
    return {{*untrained, {{"family", "cifar"}}}, plan_recipe(request), name};
  }

  const OpenedModel base(name);
  if (!base.outline().image) throw InputError("{} has no image tower. Use an image or image-text model.", name);
  if (base.outline().preprocessing.height == 0) {
    throw InputError("{}: takes images of any size, and a batch needs one. Give its description a size.", name);
  }
  for (const auto& file : base.files().used()) {
    if (is_inside(file.second, options.out)) {
      throw InputError("--out {}: holds the model that is to be trained. Choose another folder.", options.out);
    }
  }
  request.convolutional = base.blueprint().convolutional;
  Start start{ModelContents::of(base), plan_recipe(request), base.files().hash()};
  if (start.recipe.uses_labels()) fit_head(start.contents, base, start.recipe, classes, initial);
  return start;
}

Document describe_training(const Options& options, const Start& start, const Dataset& dataset, const Machine& machine) {
  const Recipe& recipe = start.recipe;
  const Plan attack = recipe.attack.value_or(Plan());
  return {{"format", training_format},
          {"settings",
           {{"epochs", recipe.epochs},
            {"batch", recipe.batch},
            {"adversarial", options.adversarial.value_or("none")},
            {"eps", attack.budget.levels},
            {"alpha", attack.alpha},
            {"steps", attack.steps},
            {"set", describe(recipe.settings)},
            {"seed", options.seed.value_or(0)},
            {"precision", nn::to_string(machine.crafting.precision)}}},
          {"data", describe_data(options, dataset)},
          {"models", {{{"name", options.models.at(0)}, {"hash", start.hash}}}},
          {"versions", describe_versions()}};
}

/// Each epoch's items, in an order drawn from the seed and the epoch. A last part of a batch is left out.
class Shuffle {
 public:
  Shuffle(int64_t items, int64_t per_epoch, uint64_t seed) : items_(items), per_epoch_(per_epoch), seed_(seed) {}

  int64_t operator[](int64_t place) {
    if (const int64_t epoch = place / per_epoch_; epoch != epoch_) {
      epoch_ = epoch;
      order_ = Random(seed_, ~static_cast<uint64_t>(epoch)).choose(per_epoch_, items_);  // steps use the low streams
    }
    return order_[place % per_epoch_];
  }

 private:
  int64_t items_;
  int64_t per_epoch_;
  uint64_t seed_;
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;
};

/// Takes the steps that the folder lacks. Returns each epoch's mean loss and accuracy, [epochs, 2].
at::Tensor learn(Learner& learner, const Recipe& recipe, const Examples& examples, const Preprocessing& input,
                 uint64_t seed, TrainingFolder& folder) {
  const int64_t per_epoch = std::ssize(examples.items) / recipe.batch;
  const int64_t steps = recipe.epochs * per_epoch;
  Tensors state = folder.state();
  const at::Tensor log =
      state.empty() ? at::zeros({recipe.epochs, 3}) : state.extract("log").mapped().clone();  // two sums, and the steps
  int64_t step = log.select(1, 2).to(at::kLong).sum().item<int64_t>();
  learner.restore(std::exchange(state, {}));
  if (step > 0) notice(fmt::format("Continuing after step {} of {}.", step, steps));

  Shuffle ahead(std::ssize(examples.items), per_epoch * recipe.batch, seed);
  Shuffle order = ahead;
  ImageStream stream({[&](int64_t place) -> const Item& { return *examples.items[ahead[place]]; }, input, recipe.batch},
                     step * recipe.batch, steps * recipe.batch);
  Progress progress("Training steps", static_cast<double>(steps), static_cast<double>(step));
  for (; step < steps; progress.update(static_cast<double>(++step))) {
    const ImageGroup batch = stream.next().at(0);
    std::vector<int64_t> labels;
    for (size_t i = 0; recipe.uses_labels() && i < batch.places.size(); ++i) {
      labels.push_back(examples.labels[order[batch.places[i]]]);
    }
    const Learner::Outcome outcome = learner.step(step, batch.images, at::tensor(labels));
    const at::Tensor sums = log[step / per_epoch].add_(at::tensor({outcome.loss, outcome.accuracy, 1.0}));
    if ((step + 1) % per_epoch == 0) {
      const auto mean = [&](int64_t column) { return sums[column].item<double>() / static_cast<double>(per_epoch); };
      progress.note(fmt::format("Epoch {} of {}: loss {:.4g}{}", step / per_epoch + 1, recipe.epochs, mean(0),
                                recipe.uses_labels() ? fmt::format(", accuracy {:.1f}%", mean(1)) : ""));
    }
    if (!folder.is_save_due() || step + 1 == steps) continue;
    Tensors saved = learner.state();
    saved["log"] = log;
    folder.save(saved);
  }
  return log.slice(1, 0, 2) / per_epoch;
}

}  // namespace

Document train(const Options& options) {
  if (options.device != "auto" && options.device != "cpu") {
    throw InputError("--device {}: training runs on the CPU only. Use cpu or auto.", options.device);
  }
  Options on_cpu = options;
  on_cpu.device = "cpu";
  const Machine machine(on_cpu);
  Dataset dataset = open_dataset(options, DataUse::training);
  check_inputs_survive(options, dataset);
  const Examples examples = examples_of(dataset, options, options.adversarial != "fare");
  Start start = plan_start(options, examples);
  Recipe& recipe = start.recipe;
  if (std::min(recipe.batch, std::ssize(examples.items)) < (recipe.uses_labels() ? 2 : 1)) {
    throw InputError("--batch {}: batch norms need at least two images. Use more.", recipe.batch);
  }
  recipe.batch = std::min(recipe.batch, std::ssize(examples.items));
  check_images(dataset);

  // Dropout follows the bottleneck, whichever features the model is scored by.
  const Json description = start.contents.description;
  if (recipe.uses_labels()) start.contents.description.erase("embedding");
  TrainingFolder folder(options.out, describe_training(options, start, dataset, machine), start.contents,
                        options.overwrite);
  if (folder.is_finished()) return folder.record();
  start.contents = {};
  // Training goes through the very files that loading will read.
  const OpenedModel model(folder.start());
  notice(fmt::format("Model {}: {}; {}{}", options.models.at(0), model.outline().preprocessing.describe(),
                     model.blueprint().architecture, model.stages().describe()));
  notice(fmt::format("Training: {} epochs in batches of {}, in {}{}", recipe.epochs, recipe.batch,
                     nn::to_string(machine.crafting.precision),
                     recipe.attack ? fmt::format(", hardened by {} at {}/255", options.adversarial.value_or(""),
                                                 recipe.attack->budget.levels)
                                   : ""));

  ModelContents trained = ModelContents::of(model);
  const auto build = [&](const Tensors& weights, const nn::Execution& execution) {
    return model.build(weights, execution);
  };
  const uint64_t seed = options.seed.value_or(0);
  Learner learner(recipe, std::move(trained.weights), build, machine.crafting.precision,
                  std::ssize(examples.items) / recipe.batch, seed);
  const at::Tensor log = learn(learner, recipe, examples, model.outline().preprocessing, seed, folder);

  Document results{{"classes", examples.classes}, {"epochs", Document::array()}};
  for (const at::Tensor& epoch : log.unbind()) {
    results["epochs"].push_back({{"loss", epoch[0].item<float>()},
                                 {"accuracy", recipe.uses_labels() ? Document(epoch[1].item<float>()) : Document()}});
  }
  trained.weights = learner.weights();
  trained.description = description;
  folder.finish(trained, results);
  return folder.record();
}

}  // namespace misrank
