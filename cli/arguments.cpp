#include "arguments.h"

#include <CLI/CLI.hpp>

#include "config.h"
#include "misrank/base/error.h"

namespace misrank::cli {
namespace {

constexpr int64_t most_items = 1'000'000'000'000;
constexpr int64_t largest_seed = 1000 * most_items;

/// CLI11 would read 010 as octal, and let -1 wrap around.
CLI::Validator whole_number(int64_t least, int64_t most) {
  const auto check = [=](std::string& text) {
    const bool digits = !text.empty() && text.size() < 19 && text.find_first_not_of("0123456789") == std::string::npos;
    if (!digits || std::stoll(text) < least || std::stoll(text) > most) {
      return fmt::format("expected a whole number from {} to {}, not {}", least, most, text);
    }
    text = std::to_string(std::stoll(text));
    return std::string();
  };
  return {check, ""};
}

template <typename Number>
CLI::Option* add_count(CLI::App& command, const std::string& name, std::optional<Number>& value,
                       const std::string& help, int64_t most, int64_t least = 1) {
  return command.add_option(name, value, help)->transform(whole_number(least, most))->type_name("N");
}

template <typename Value>
CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<Value>& values, const std::string& help) {
  return command.add_option(name, values, help)->allow_extra_args(false);
}

CLI::Option* add_data(CLI::App& command, Options& options) {
  CLI::Option* data = command.add_option("--data", options.data, "An annotation file or a folder; see `list datasets`");
  command.add_option("--images", options.images, "The images' folder, where it is not beside the annotations");
  command.add_option("--split", options.split, "Such as test, val, train or all, or a file that lists images");
  command.add_option("--protocol", options.protocol, "Overrides the layout that is recognised; see `list datasets`");
  command.add_flag("--skip-bad", options.skip_bad, "Go on without missing and damaged images, and record which");
  return data;
}

void add_queries(CLI::App& command, Arguments& arguments) {
  Options& options = arguments.options;
  CLI::Option* limit = add_count(command, "--limit", options.limit, "The queries are the first N images", most_items);
  add_count(command, "--sample", options.sample, "The queries are N images drawn by --seed", most_items)
      ->excludes(limit);
  add_list(command, "--gallery-embeddings", options.gallery_embeddings,
           "A model's file from `embed`, or .npy, in place of encoding the gallery; further rows are distractors");
  command.add_option("--false-match-rate", options.false_match_rate, "Sets copy detection's threshold (default 0.1%)");
  command.add_flag("--json", arguments.json, "Print the results as JSON");
}

void add_scoring(CLI::App& command, Arguments& arguments) {
  Options& options = arguments.options;
  command.add_option(
      "--gallery", options.gallery,
      "attacked (default with captions), relevant (default for a sample of them) or clean (default otherwise)");
  command.add_option("--target-defence", options.target_defence,
                     "Done to the saved images when scoring, and unknown to the attack, such as jpeg:75");
  add_queries(command, arguments);
}

void add_sample_seed(CLI::App& command, Options& options) {
  add_count(command, "--seed", options.seed, "Of --sample (default 0)", largest_seed, 0);
}

void add_judges(CLI::App& command, Options& options) {
  command.add_option("--similarity-model", options.similarity_model,
                     fmt::format("Judges captions' meaning (default {})", default_similarity_model));
  command.add_option("--fluency-model", options.fluency_model,
                     fmt::format("Judges captions' fluency (default {})", default_fluency_model));
}

void add_run_folder(CLI::App& command, Options& options) {
  add_list(command, "--target", options.targets, "A model to score that the attack never sees; repeatable");
  add_data(command, options)->required();
  command.add_option("--out", options.out, "The run's folder. The same command again continues it")->required();
  command.add_flag("--overwrite", options.overwrite, "Replace the run that is in --out");
}

void add_machine(CLI::App& command, Options& options) {
  command.add_option("--config", "A TOML file of options; those given here take their places")->type_name("FILE");
  command.add_option(
      "--precision", options.precision,
      "auto (the fastest that keeps an attack's strength), fp32 or bf16; for an attack, also int8 or int8-backward");
  command.add_option("--device", options.device, "auto (a GPU if there is one), cpu, cuda or cuda:N");
  add_count(command, "--threads", options.threads, "Default: one for each core", 1024);
  add_count(command, "--batch", options.batch, "Images at a time (default: by their size)", 4096);
}

void add_attack(CLI::App& app, Arguments& arguments) {
  Options& options = arguments.options;
  AttackRequest& attack = options.attack;
  CLI::App& command = *app.add_subcommand("attack", "Attack queries, save them, and score models on them");
  command.footer(
      "Repeating --attack, --eps, --steps, --seed, --defence or a key of --set runs each combination in a sub-folder.");
  add_list(command, "--attack", options.sweep.attacks, "See `list attacks`")->required();
  add_list(command, "--model", options.models,
           "The hub name, folder or description of the model to attack; repeat for an ensemble")
      ->required();
  add_run_folder(command, options);
  add_list(command, "--eps", options.sweep.eps,
           "The largest change to a pixel, such as 8/255, or paper (the default for one attack)");
  command.add_option("--alpha", attack.alpha, "The step size, such as 1/255 (default: the paper's)");
  add_list(command, "--steps", options.sweep.steps, "The number of steps (default: the paper's)")
      ->transform(whole_number(1, 1'000'000))
      ->type_name("N");
  command.add_option("--max-words", attack.max_words, "Words that may change in a caption: a count, 15%, all or paper");
  add_count(command, "--passes", attack.passes, "At most N gradient passes an image; sets --steps", 1'000'000);
  add_list(command, "--set", attack.settings, "One of the attack's own settings, as key=value; repeatable");
  add_list(command, "--defence", options.sweep.defences,
           "Done to queries, and known to the attack, such as jpeg:75 or blur:1+jpeg:75; see `list defences`");
  command.add_option("--canvas", options.canvas,
                     "model (default): perturb at the model's input size; native: the original");
  add_count(command, "--max-side", options.max_side, "Of a native canvas (default 1024)", 8192);
  command.add_option("--text-views", options.text_views, "A JSON file of captions and their paraphrases");
  command.add_option(
      "--masked-model", options.masked_model,
      fmt::format("Offers words to BERT-Attack and those built on it (default {})", default_masked_model));
  add_judges(command, options);
  add_list(command, "--seed", options.sweep.seeds, "Of all random choices (default 0)")
      ->transform(whole_number(0, largest_seed))
      ->type_name("N");
  add_scoring(command, arguments);
  add_machine(command, options);
}

void add_audit(CLI::App& app, Arguments& arguments) {
  Options& options = arguments.options;
  CLI::App& command = *app.add_subcommand("audit", "Run the standard suite, and keep each query's worst case");
  command.footer("The queries are 200 drawn by --seed, or 100 with --quick, unless --sample or --limit is given.");
  add_list(command, "--model", options.models, "A hub name, a folder or a description; repeat to compare")->required();
  add_data(command, options)->required();
  command.add_option("--out", options.out, "The audit's folder. The same command again continues it")->required();
  command.add_flag("--overwrite", options.overwrite, "Replace the audit that is in --out");
  add_list(command, "--eps", options.sweep.eps, "A budget, in place of 1/255, 2/255, 4/255 and 8/255; repeatable");
  add_list(command, "--defence", options.sweep.defences,
           "Such as jpeg:75 or blur:1+jpeg:75, which is compared with none; repeat to compare several");
  add_list(command, "--fail-under", options.fail_under,
           "With one --eps, exit with 1 if a score is lower or cannot be trusted, such as recall@1=40; repeatable");
  command.add_option("--baseline", options.baseline, "An earlier audit of the same queries, to compare with")
      ->type_name("DIR");
  add_list(command, "--max-regression", options.max_regression,
           "Exit with 1 if a score is more points under the baseline's, such as recall@1=2; repeatable");
  command.add_flag("--quick", options.quick, "Attack and report only Recall@1, or the accuracy");
  add_count(command, "--seed", options.seed, "Of all random choices (default 0)", largest_seed, 0);
  add_queries(command, arguments);
  add_machine(command, options);
}

void add_import(CLI::App& app, Arguments& arguments) {
  Options& options = arguments.options;
  CLI::App& command = *app.add_subcommand("import", "Make a run of another tool's images and captions");
  command.add_option("--attacked", options.attacked,
                     "A folder of attacked images, named as the originals or numbered by item");
  command.add_option("--eps", options.attack.eps, "The budget that they must be within, such as 8/255");
  command.add_option("--captions", options.captions, "The attacked captions, in any layout that --data takes");
  command.add_option("--max-words", options.attack.max_words, "The budget that they must be within (default 1)");
  add_list(command, "--model", options.models,
           "The model that was attacked. Its resize and crop give the clean images");
  command.add_option("--clean", options.clean, "A folder of the tool's own clean images, in place of those");
  add_run_folder(command, options);
  add_judges(command, options);
  add_sample_seed(command, options);
  add_scoring(command, arguments);
  add_machine(command, options);
}

void add_eval(CLI::App& app, Arguments& arguments) {
  Options& options = arguments.options;
  CLI::App& command = *app.add_subcommand("eval", "Score models on clean data, or on a saved run");
  add_list(command, "--model", options.models, "A hub name, a folder or a description; repeatable")->required();
  command.add_option("--run", options.run, "A run's folder, which is left unchanged");
  add_data(command, options);
  add_sample_seed(command, options);
  add_scoring(command, arguments);
  add_machine(command, options);
}

void add_report(CLI::App& app, Options& options) {
  CLI::App& command = *app.add_subcommand("report", "Write one HTML page, or tables, of runs, sweeps and audits");
  command.add_option("folders", options.folders, "Each is the --out of attack, import or audit")->required();
  command.add_option("--out", options.out, "The file: .html, or for the tables alone .csv, .md or .tex")->required();
  command.add_flag("--overwrite", options.overwrite, "Replace that file");
  command.add_flag("--gradcam", options.gradcam, "Show where each model looks in the examples");
  command.add_flag("--flatness", options.flatness, "Chart the loss along random directions around attacked images");
  add_count(command, "--sample", options.sample, "The images of each run for --flatness (default 8)", most_items);
  add_list(command, "--model", options.models, "For those two, a model that has moved since it was scored; repeatable");
  add_machine(command, options);
  command.get_option("--precision")->description("For --flatness: auto, fp32 or bf16");
}

void add_one_model(CLI::App& command, Options& options, const std::string& help) {
  command.add_option_function<std::string>(
             "--model", [&](const std::string& name) { options.models = {name}; }, help)
      ->required();
}

void add_train(CLI::App& app, Arguments& arguments) {
  Options& options = arguments.options;
  CLI::App& command = *app.add_subcommand("train", "Fine-tune an image model, plainly or adversarially");
  command.footer("`misrank list recipes` shows the defaults and the settings.");
  add_one_model(command, options,
                "A hub name, a folder or a description; from scratch, cifar-resnet20 or cifar-wrn28-10");
  add_data(command, options)->required();
  command.add_option("--out", options.out, "The model's folder. The same command again continues it")->required();
  command.add_flag("--overwrite", options.overwrite, "Replace the training that is in --out");
  add_count(command, "--epochs", options.epochs, "Passes over the data", 100'000);
  command.add_option("--adversarial", options.adversarial,
                     "odfa: also learn from attacked images; fare: with no labels, keep their embeddings in place");
  command.add_option("--eps", options.attack.eps, "Of that attack, such as 4/255");
  command.add_option("--alpha", options.attack.alpha, "Its step size");
  add_count(command, "--steps", options.attack.steps, "Its number of steps", 1'000'000);
  add_list(command, "--set", options.attack.settings, "One of the recipe's settings, as key=value; repeatable");
  add_count(command, "--seed", options.seed, "Of all random choices (default 0)", largest_seed, 0);
  command.add_flag("--json", arguments.json, "Print training.json");
  add_machine(command, options);
  command.get_option("--batch")->description("Images in a step of training");
  command.get_option("--device")->description("auto or cpu: training runs on the CPU");
  command.get_option("--precision")->description("auto, fp32 or bf16");
}

void add_embed(CLI::App& app, Options& options) {
  CLI::App& command = *app.add_subcommand("embed", "Write a data set's embeddings to a safetensors file");
  add_one_model(command, options, "A hub name, a folder or a description");
  add_data(command, options)->required();
  command.add_option("--out", options.out, "The .safetensors file")->required();
  command.add_flag("--overwrite", options.overwrite, "Replace that file");
  add_machine(command, options);
}

}  // namespace

std::optional<Arguments> parse_arguments(const std::vector<std::string>& words) {
  Arguments arguments;
  CLI::App app("Measures how easily retrieval models are fooled by small changes to a query.", "misrank");
  app.set_version_flag("--version", "misrank " MISRANK_VERSION);
  app.require_subcommand(0, 1);
  add_audit(app, arguments);
  add_attack(app, arguments);
  add_eval(app, arguments);
  add_report(app, arguments.options);
  add_import(app, arguments);
  add_train(app, arguments);
  add_embed(app, arguments.options);
  app.add_subcommand("verify", "Recheck a run's or an audit's files, hashes and budgets")
      ->add_option("run", arguments.subject, "Its folder")
      ->required();
  app.add_subcommand("list", "Show what is available, with its source and settings")
      ->add_option("topic", arguments.subject, "attacks, models, datasets, defences or recipes")
      ->required();

  const ConfiguredWords configured = with_config(words, [&](const std::string& option) {
    const auto named = app.get_subcommands([&](const CLI::App* command) { return command->get_name() == words[0]; });
    return !named.empty() && named[0]->get_option_no_throw(option) != nullptr;
  });
  arguments.options.words = words;
  arguments.options.optional = configured.optional;
  arguments.options.swept = configured.swept;
  try {
    app.parse(std::vector(configured.words.rbegin(), configured.words.rend()));
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    const std::string command = app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ";
    throw InputError("{}. See `misrank {}--help`.", error.what(), command);
  }
  if (app.get_subcommands().empty()) throw InputError("Name a command.\n\n{}", app.help());
  arguments.command = app.get_subcommands()[0]->get_name();
  return arguments;
}

}  // namespace misrank::cli
