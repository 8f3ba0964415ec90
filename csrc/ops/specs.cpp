#include "ops/specs.h"

namespace sbnp {

#define SBNP_DECLARE(Kernel) \
  template <>                \
  void launch<Kernel>(const Task&, const Runtime&, bool);
SBNP_KERNELS(SBNP_DECLARE)

namespace {

void launch_sticks(const Task& task, const Runtime& runtime, bool backward) {
  (task.options.log ? launch<LogSticks> : launch<Sticks>)(task, runtime, backward);
}

void launch_kumaraswamy_kl(const Task& task, const Runtime& runtime, bool backward) {
  Task with_prior = task;
  with_prior.options.kumaraswamy_prior = true;
  launch<Kl>(with_prior, runtime, backward);
}

const char* declaration(Option option) {
  constexpr const char* kDeclarations[] = {
      "SymInt[] sample_shape", "int dim", "int last", "int terms", "bool log", "bool log_params",
      "bool kumaraswamy_prior"};
  return kDeclarations[int(option)];
}

}  // namespace

const Spec& spec(int index) {
  constexpr Slot kNoise{"u", Role::kNoise}, kWeights{"weights", Role::kWeights};
  // clang-format off
  static const Spec kSpecs[kOperators] = {
      {"kumaraswamy_rsample", launch<Sample>, Axis::kNone,
       {{"a"}, {"b"}, kNoise}, {kSampleShape, kLogParams}, {{"v"}}},
      {"kumaraswamy_rsample_log", launch<SampleLog>, Axis::kNone,
       {{"a"}, {"b"}, kNoise}, {kSampleShape, kLogParams}, {{"log_v"}, {"log1m_v"}}},
      {"kumaraswamy_log_prob", launch<LogProb>, Axis::kNone,
       {{"x"}, {"a"}, {"b"}}, {}, {{"log_prob"}}},
      {"kumaraswamy_log_prob_of_pair", launch<LogProbOfPair>, Axis::kNone,
       {{"log_x"}, {"log1m_x"}, {"a"}, {"b"}}, {}, {{"log_prob"}}},
      {"kl_kumaraswamy_beta", launch<Kl>, Axis::kNone,
       {{"a"}, {"b"}, {"alpha"}, {"beta"}}, {kTerms, kLogParams}, {{"kl"}}},
      {"kl_kumaraswamy", launch_kumaraswamy_kl, Axis::kNone,
       {{"a"}, {"b"}, {"a0"}, {"b0"}}, {kLogParams}, {{"kl"}}},
      {"cumprod", launch<Cumprod>, Axis::kOptional,
       {{"x"}}, {kDim}, {{"product"}}},
      {"stick_breaking", launch_sticks, Axis::kRequired,
       {{"v"}}, {kDim, kLast, kLog}, {kWeights}},
      {"stick_breaking_of_pair", launch<SticksOfPair>, Axis::kRequired,
       {{"log_v"}, {"log1m_v"}}, {kDim, kLast, kLog}, {kWeights}},
      {"stick_breaking_latent", launch<Latent>, Axis::kRequired,
       {{"a"}, {"b"}, {"alpha", Role::kPrior}, {"beta", Role::kPrior}, kNoise},
       {kSampleShape, kKumaraswamyPrior, kTerms, kLogParams, kLog},
       {kWeights, {"kl", Role::kTotal}}},
      {"logits_to_simplex", launch<ToSimplex>, Axis::kRequired,
       {{"logits"}}, {kLog}, {kWeights, {"log_det", Role::kTotal}}},
      {"simplex_to_logits", launch<FromSimplex>, Axis::kRequired,
       {kWeights}, {}, {{"logits"}}},
  };
  // clang-format on
  return kSpecs[index];
}

std::string Spec::schema(bool backward) const {
  std::string text = name + (backward ? "_backward(" : "(");
  for (const Slot& input : inputs) text += std::string("Tensor ") + input.name + ", ";
  for (Option option : options) text += std::string(declaration(option)) + ", ";
  text += "ScalarType dtype";
  if (backward) {
    for (const Slot& output : outputs) text += std::string(", Tensor? grad_") + output.name;
    text += ", int wanted";
  }
  text += ") -> (Tensor";
  for (size_t i = 1; i < (backward ? inputs : outputs).size(); ++i) text += ", Tensor";
  return text + ")";
}

}  // namespace sbnp
