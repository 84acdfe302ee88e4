#include "misrank/runs/folder/record.h"

#include <fmt/ranges.h>
#include <torch/headeronly/version.h>

#include <algorithm>

#include "misrank/attacks/catalog.h"
#include "misrank/base/error.h"
#include "misrank/runs/encode/gallery_embeddings.h"

namespace misrank {
namespace {

void compare(const std::string& what, const Document& stored, const Document& wanted,
             std::vector<std::string>& differences) {
  if (stored == wanted) return;
  if (stored.is_object() && wanted.is_object()) {
    for (const auto& [key, value] : wanted.items()) {
      if (stored.contains(key)) {
        compare(what.empty() ? "--" + key : fmt::format("{} {}", what, key), stored[key], value, differences);
      }
    }
    return;
  }
  const auto shown = [&](const Document& value) {
    return value.is_null() ? "not set" : value.dump() + (what == "--eps" && value.is_number() ? "/255" : "");
  };
  differences.push_back(fmt::format("{} was {}, and is now {}", what, shown(stored), shown(wanted)));
}

/// An option that a run does not record was not set, and such a setting of its attack had its default.
Document with_defaults(Document stored, const Document& wanted) {
  for (const auto& entry : wanted.items()) stored.emplace(entry.key(), Document());
  const auto attack = std::ranges::find(attack_catalog(), stored.value("attack", ""), &AttackInfo::name);
  if (attack == attack_catalog().end()) return stored;
  Document settings = describe(Settings(attack->settings, {}, attack->name));
  settings.update(stored.at("set"));
  stored["set"] = settings;
  return stored;
}

void compare_models(const std::string& what, const Document& stored, const Document& wanted,
                    std::vector<std::string>& differences) {
  const auto each = [](const Document& models, const char* key) {
    std::vector<std::string> values;
    for (const Document& model : models) values.push_back(model.at(key));
    return fmt::format("{}", fmt::join(values, ", "));
  };
  if (each(stored, "hash") == each(wanted, "hash")) return;
  const std::string before = each(stored, "name");
  const std::string now = each(wanted, "name");
  differences.push_back(before == now ? fmt::format("{} has changed", now)
                                      : fmt::format("{} was [{}], and is now [{}]", what, before, now));
}

}  // namespace

Document describe(const ModelSource& model) {
  return {{"name", model.name}, {"commit", model.commit}, {"hash", model.hash}, {"pipeline", model.pipeline}};
}

Document describe_all(const std::vector<ModelSource>& models) {
  Document all = Document::array();
  for (const ModelSource& model : models) all.push_back(describe(model));
  return all;
}

const Document& recorded_model(const Document& record, const std::string& name) {
  for (const char* key : {"surrogates", "targets", "models"}) {
    for (size_t i = 0; record.contains(key) && i < record.at(key).size(); ++i) {
      if (record.at(key)[i].at("name") == name) return record.at(key)[i];
    }
  }
  throw InputError("The results have scores for {}, which their record lacks. Run their command again.", name);
}

bool lists_model(const Document& models, const ModelSource& model) {
  return std::ranges::any_of(models, [&](const Document& listed) { return listed.at("hash") == model.hash; });
}

Document describe(const Settings& settings) {
  Document values = Document::object();
  for (const auto& entry : settings.values()) {
    std::visit([&](const auto& value) { values[entry.first] = value; }, entry.second);
  }
  return values;
}

Document describe_data(const Options& options, const Dataset& dataset) {
  const auto absolute = [](const std::optional<std::string>& path) {
    return path ? Document(fs::canonical(*path).string()) : Document();
  };
  return {{"path", absolute(options.data)},
          {"images", absolute(options.images)},
          {"split",
           options.split && fs::is_regular_file(*options.split) ? absolute(options.split) : or_null(options.split)},
          {"protocol", or_null(options.protocol)},
          {"skipped", dataset.skipped},
          {"description", dataset.description},
          {"hash", dataset.hash()}};
}

Document describe_versions() { return {{"misrank", MISRANK_VERSION}, {"torch", TORCH_VERSION}}; }

Document describe_run(const Options& options, const Job& job, const Machine& machine) {
  const Plan& plan = job.plan;
  Document record{
      {"format", run_format},
      {"settings",
       {{"attack", job.rehearsal.empty() ? plan.info->name
                                         : fmt::format("{} with result {:.12}", plan.info->name, job.rehearsal)},
        {"eps", plan.budget.levels},
        {"alpha", plan.alpha},
        {"steps", plan.steps},
        {"max-words", plan.budget.words.to_string()},
        {"passes", or_null(plan.budget.passes)},
        {"set", describe(plan.settings)},
        {"text-views",
         options.text_views ? Document("a file with hash " + hash_file(*options.text_views)) : Document()},
        {"gallery-embeddings", describe_embeddings(options, machine)},
        {"seed", job.seed},
        {"limit", or_null(options.limit)},
        {"sample", or_null(options.sample)},
        {"canvas", job.native_side ? "native" : "model"},
        {"max-side", or_null(job.native_side)},
        {"precision", nn::to_string(machine.crafting.precision)}}},
      {"data", describe_data(options, job.dataset)},
      {"surrogates", describe_all(job.surrogates)},
      {"targets", Document::array()},
      {"judges", job.judges ? describe_all({job.judges->similarity, job.judges->fluency}) : Document::array()},
      {"masked_models", job.masked ? describe_all({*job.masked}) : Document::array()},
      {"command", options.words},
      {"versions", describe_versions()},
      {"hardware", machine.describe()},
      {"files", Document::object()}};
  record["settings"].update(job.scoring.describe());
  return record;
}

std::vector<std::string> differences(const Document& stored, const Document& wanted) {
  std::vector<std::string> found;
  Document settings = wanted.at("settings");
  if (settings.value("precision", "") == "auto") settings.erase("precision");  // which keeps what the run began with
  compare("", with_defaults(stored.at("settings"), settings), settings, found);
  if (stored.at("data").at("hash") != wanted.at("data").at("hash")) {
    found.emplace_back("the images, captions or labels are not those that it began with");
  }
  for (const auto& [key, what] : {std::pair("surrogates", "--model"),
                                  {"models", "--model"},
                                  {"judges", "the caption judges"},
                                  {"masked_models", "--masked-model"}}) {
    compare_models(what, stored.value(key, Document::array()), wanted.value(key, Document::array()), found);
  }
  return found;
}

void check_same_targets(const Document& record, const std::vector<ModelSource>& targets) {
  for (const Document& scored : record.at("targets")) {
    const auto target = std::ranges::find(targets, scored.at("name").get<std::string>(), &ModelSource::name);
    if (target != targets.end() && scored.at("hash") != target->hash) {
      throw InputError("--target {}: has changed since this run scored it. Use `misrank eval --run`.", target->name);
    }
  }
}

}  // namespace misrank
