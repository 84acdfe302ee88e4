// Lets the Python tests compare a model's insides with transformers and timm.
//
//   probe MODEL PRECISION FOLDER
//
// Does what FOLDER/request.json asks with FOLDER/inputs.safetensors, and writes FOLDER/outputs.safetensors. A gradient
// is that of the outputs' dot product with the `aim` input.

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <iostream>

#include "misrank/io/image.h"
#include "misrank/io/json.h"
#include "misrank/io/safetensors.h"
#include "misrank/io/torch_file.h"
#include "misrank/load/checkpoint.h"
#include "misrank/nn/autograd.h"

namespace misrank {
namespace {

using Tensors = std::map<std::string, at::Tensor>;

void probe_images(const Model& model, const SafetensorsFile& inputs, Tensors& outputs) {
  const at::Tensor images = inputs.read("images").requires_grad_();
  const at::Tensor embeddings = model.encode_image(images);
  outputs["embeddings"] = embeddings.detach();
  outputs["gradient"] = nn::gradients(embeddings * inputs.read("aim"), {images})[0];
}

void probe_texts(const Model& model, const std::vector<std::string>& texts, const SafetensorsFile& inputs,
                 Tensors& outputs) {
  const Tokens tokens = model.tokenize(texts);
  const TokenReader& reader = model.language ? static_cast<const TokenReader&>(*model.language) : *model.text;
  const at::Tensor vectors = reader.embedding()(tokens.ids).requires_grad_();
  const at::Tensor result = model.language ? model.language->logits(model.language->states(vectors, tokens.sequences))
                                           : model.encode_vectors(vectors, tokens.sequences);
  outputs["embeddings"] = result.detach();
  outputs["gradient"] = nn::gradients(result * inputs.read("aim"), {vectors})[0];
}

/// The head's logits for every image and text, [images, texts, classes], and their gradient.
void probe_pairs(const Model& model, const std::vector<std::string>& texts, const SafetensorsFile& inputs,
                 Tensors& outputs) {
  const at::Tensor images = inputs.read("paired_images").requires_grad_();
  const Fusion& fusion = *model.fusion;
  const Tokens tokens = model.tokenize(texts);
  std::vector<at::Tensor> rows = fusion.image_states(images).unbind();
  for (at::Tensor& row : rows) row = fusion.logits(fusion.look_at(row)(fusion.text_states(tokens), tokens.sequences));
  outputs["logits"] = at::stack(rows).detach();
  outputs["logits_gradient"] = nn::gradients(at::stack(rows).select(2, -1), {images})[0];
}

void probe(const std::string& name, const std::string& precision, const fs::path& folder) {
  const Json request = read_json(folder / "request.json");
  Tensors outputs;
  for (const std::string path : request.value("decode", Json::array())) outputs[path] = read_image(path);
  for (const std::string tensor : request.value("tensors_to_read", Json::array())) {
    outputs[tensor] = TorchFile(request.at("checkpoint").get<std::string>()).read(tensor);
  }
  if (name != "none") {
    const Model model =
        open_checkpoint(name).load({.precision = precision == "bf16" ? nn::Precision::bf16 : nn::Precision::fp32}, {});
    for (const std::string path : request.value("preprocess", Json::array())) {
      outputs[path] = to_unit_range(model.preprocessing(read_image(path)));
    }
    int64_t number = 0;
    for (const std::string text : request.value("tokenize", Json::array())) {
      outputs[fmt::format("ids{}", number++)] = at::tensor(model.tokenizer->encode(text));
    }
    const SafetensorsFile inputs(folder / "inputs.safetensors");
    if (inputs.contains("images")) probe_images(model, inputs, outputs);
    if (request.contains("paired")) probe_pairs(model, request.at("paired"), inputs, outputs);
    if (request.contains("texts")) probe_texts(model, request.at("texts"), inputs, outputs);
  }
  write_safetensors(folder / "outputs.safetensors", outputs);
}

}  // namespace
}  // namespace misrank

int main(int argc, char** argv) try {
  if (argc != 4) throw std::runtime_error("usage: probe MODEL PRECISION FOLDER");
  misrank::probe(argv[1], argv[2], argv[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
