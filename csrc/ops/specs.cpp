#include "ops/specs.h"

#include <algorithm>
#include <cstring>

namespace sbnp {
namespace {

void launch_sticks(const Task& task, const Runtime& runtime) {
  (task.options.flags & kLog ? launch<LogSticks> : launch<Sticks>)(task, runtime);
}

void launch_kumaraswamy_kl(const Task& task, const Runtime& runtime) {
  Task with_prior = task;
  with_prior.options.flags |= kKumaraswamyPrior;
  launch<Kl>(with_prior, runtime);
}

const char* declaration(Option option) {
  constexpr const char* kDeclarations[] = {
      "SymInt[] sample_shape", "int dim", "int last", "int terms", "bool log", "bool log_params",
      "bool kumaraswamy_prior"};
  return kDeclarations[int(option)];
}

std::string quoted(const std::string& text) { return '"' + text + '"'; }

std::string json_list(const auto& items, auto write) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + write(item);
  return "[" + text + "]";
}

std::string json_slot(const Slot& slot) {
  constexpr const char* kRoles[] = {"elements", "prior", "noise", "weights", "total"};
  return json_list(std::vector{slot.name, kRoles[int(slot.role)]}, quoted);
}

std::string json_spec(const Spec& spec) {
  constexpr const char* kAxes[] = {"none", "required", "optional"};
  const auto option_name = [](Option option) {
    return quoted(std::strchr(declaration(option), ' ') + 1);
  };
  return "[" + quoted(spec.name) + ", " + quoted(kAxes[int(spec.axis)]) + ", " +
         json_list(spec.inputs, json_slot) + ", " + json_list(spec.options, option_name) + ", " +
         json_list(spec.outputs, json_slot) + ", " + std::to_string(spec.slopes()) + "]";
}

}  // namespace

const std::vector<Spec>& specs() {
  constexpr Slot kNoise{"u", Role::kNoise}, kWeights{"weights", Role::kWeights};
  const auto slope = [](const char* name, Role role = Role::kElements) {
    return Slot{name, role, Kept::kSlope};
  };
  const auto both = [](const char* name) { return Slot{name, Role::kElements, Kept::kBoth}; };
  using enum Option;
  // clang-format off
  static const std::vector<Spec> kSpecs = {
      {"kumaraswamy_rsample", launch<Sample>, Axis::kNone,
       {{"a"}, {"b"}, kNoise}, {kSampleShape, kLogParams}, {{"v"}}},
      {"kumaraswamy_rsample_keeping_slopes", launch<SampleKeepingSlopes>, Axis::kNone,
       {both("a"), both("b"), slope("u", Role::kNoise)}, {kSampleShape, kLogParams}, {{"v"}}},
      {"kumaraswamy_rsample_log", launch<SampleLog>, Axis::kNone,
       {{"a"}, {"b"}, kNoise}, {kSampleShape, kLogParams}, {{"log_v"}, {"log1m_v"}}},
      {"kumaraswamy_rsample_with_logs", launch<SampleWithLogs>, Axis::kNone,
       {{"a"}, {"b"}, kNoise}, {kSampleShape}, {{"v"}, {"log_v"}, {"log1m_v"}}},
      {"kumaraswamy_log_prob_of_draw", launch<LogProbOfDraw>, Axis::kNone,
       {{"x"}, {"log_x"}, {"log1m_x"}, {"a"}, {"b"}}, {}, {{"log_prob"}}},
      {"beta_terms_of_draw", launch<BetaTermsOfDraw>, Axis::kNone,
       {{"x"}, {"log_x"}, {"log1m_x"}, {"a"}, {"b"}}, {}, {{"terms"}}},
      {"kumaraswamy_log_prob", launch<LogProb>, Axis::kNone,
       {{"x"}, {"a"}, {"b"}}, {}, {{"log_prob"}}},
      {"kumaraswamy_log_prob_of_pair", launch<LogProbOfPair>, Axis::kNone,
       {{"log_x"}, {"log1m_x"}, {"a"}, {"b"}}, {}, {{"log_prob"}}},
      {"kl_kumaraswamy_beta", launch<Kl>, Axis::kNone,
       {slope("a"), slope("b"), slope("alpha"), slope("beta")}, {kTerms, kLogParams}, {{"kl"}}},
      {"kl_kumaraswamy", launch_kumaraswamy_kl, Axis::kNone,
       {slope("a"), slope("b"), slope("a0"), slope("b0")}, {kLogParams}, {{"kl"}}},
      {"kl_slopes", launch<KlSlopes>, Axis::kNone,
       {{"a"}, {"b"}, {"alpha"}, {"beta"}}, {kTerms, kLogParams},
       {{"by_a"}, {"by_b"}, {"by_alpha"}, {"by_beta"}}},
      {"kl_of_posterior", launch<KlOfPosterior>, Axis::kNone,
       {{"a"}, {"b"}}, {kTerms, kLogParams}, {{"rest"}, {"of_alpha"}, {"of_beta"}}},
      {"kl_of_prior", launch<KlOfPrior>, Axis::kNone,
       {{"alpha"}, {"beta"}}, {}, {{"log_beta"}}},
      {"cumprod", launch<Cumprod>, Axis::kOptional,
       {{"x"}}, {kDim}, {{"product"}}},
      {"stick_breaking", launch_sticks, Axis::kRequired,
       {{"v"}}, {kDim, kLast, kLog}, {kWeights}},
      {"stick_breaking_of_pair", launch<SticksOfPair>, Axis::kRequired,
       {{"log_v"}, {"log1m_v"}}, {kDim, kLast, kLog}, {kWeights}},
      {"stick_breaking_latent", launch<Latent>, Axis::kRequired,
       {both("a"), both("b"), slope("alpha", Role::kPrior), slope("beta", Role::kPrior), kNoise},
       {kSampleShape, kKumaraswamyPrior, kTerms, kLogParams, kLog},
       {kWeights, {"kl", Role::kTotal}}},
      {"logits_to_simplex", launch<ToSimplex>, Axis::kRequired,
       {{"logits"}}, {kLog}, {kWeights, {"log_det", Role::kTotal}}},
      {"simplex_to_logits", launch<FromSimplex>, Axis::kRequired,
       {kWeights}, {}, {{"logits"}}},
  };
  // clang-format on
  return kSpecs;
}

const char* sbnp_specs_as_json() {
  static const std::string kText = json_list(specs(), json_spec);
  return kText.c_str();
}

size_t Spec::slopes() const {
  return std::count_if(inputs.begin(), inputs.end(),
                       [](const Slot& input) { return input.kept != Kept::kItself; });
}

std::string Spec::name_of(Entry entry) const {
  constexpr const char* kSuffixes[] = {"", "_with_slopes", "_backward"};
  return name + kSuffixes[int(entry)];
}

std::string Spec::schema(Entry entry) const {
  std::string text = name_of(entry) + "(";
  for (const Slot& input : inputs) text += std::string("Tensor ") + input.name + ", ";
  for (Option option : options) text += std::string(declaration(option)) + ", ";
  text += "ScalarType dtype";
  if (entry == Entry::kBackward) {
    for (const Slot& output : outputs) text += std::string(", Tensor? grad_") + output.name;
    for (size_t i = 0; i < slopes(); ++i) text += std::string(", Tensor? slope_") + inputs[i].name;
  }
  if (entry != Entry::kForward) text += ", int wanted";
  const size_t results = entry == Entry::kBackward
                             ? inputs.size()
                             : outputs.size() + (entry == Entry::kWithSlopes ? slopes() : 0);
  text += ") -> (Tensor";
  for (size_t i = 1; i < results; ++i) text += ", Tensor";
  return text + ")";
}

}  // namespace sbnp
