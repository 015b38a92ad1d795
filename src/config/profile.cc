#include "config/profile.h"

#include <array>
#include <vector>

#include "config/section.h"
#include "config/values.h"

namespace ridge {
namespace {

struct ShippedProfile {
  std::string_view name;
  const char* yaml;
};

constexpr ShippedProfile kShipped[] = {
#include "shipped_profiles.inc"
};

constexpr std::string_view kSchema[] = {"source", "tflops", "bandwidth",
                                        "memory", "watts",  "price"};
constexpr std::array<std::string_view, 2> kSources = {"measured", "datasheet"};

// The lower of the shares of their datasheets that an H100 and an H200 sustain: 671 of 989 TFLOP/s,
// and 3,231 of 3,350 GB/s.
constexpr double kSustainedArithmetic = 0.68;
constexpr double kSustainedBandwidth = 0.96;

DeviceProfile ReadProfile(const YamlTree& tree, std::string_view name) {
  const Section top(tree, kSchema);
  const auto required = [&](std::string_view key, auto parse) {
    const auto value = top.Get(key, parse);
    if (value) return *value;
    throw top.Fault(key, "is missing; a profile needs source, tflops, bandwidth and memory");
  };
  const bool measured =
      required("source", [](const std::string& text) { return ParseChoice(text, kSources) == 0; });
  return {.name = std::string(name),
          .measured = measured,
          .flops_per_second =
              required("tflops", ParseAmount) * 1e12 * (measured ? 1 : kSustainedArithmetic),
          .bytes_per_second =
              required("bandwidth", ParseByteRate) * (measured ? 1 : kSustainedBandwidth),
          .memory_bytes = required("memory", ParseSize),
          .watts = top.Get("watts", ParseAmount),
          .dollars_per_hour = top.Get("price", ParseAmount)};
}

}  // namespace

DeviceProfile LoadProfile(const std::string& name_or_file, const std::filesystem::path& base) {
  if (name_or_file.ends_with(".yaml") || name_or_file.ends_with(".yml")) {
    const std::filesystem::path file = ParseFolder(name_or_file, base);
    return ReadProfile(YamlTree(file), file.stem().string());
  }
  std::vector<std::string_view> names;
  for (const ShippedProfile& profile : kShipped) names.push_back(profile.name);
  const ShippedProfile& profile = kShipped[ParseChoice(name_or_file, names)];
  return ReadProfile(YamlTree(profile.name, profile.yaml), profile.name);
}

}  // namespace ridge
