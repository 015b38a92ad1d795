#include "api/served_model.h"

#include <filesystem>

#include "model/checkpoint.h"
#include "model/hub.h"

namespace ridge {

ServedModel ServedModel::Load(const std::string& name_or_folder,
                              const std::optional<std::string>& revision) {
  const ModelLocation location = LocateModel(name_or_folder, revision);
  const bool from_hub = !location.revision.empty();
  const Checkpoint checkpoint(location.folder);
  ServedModel model{
      .name = from_hub ? name_or_folder : std::filesystem::canonical(location.folder).string(),
      .revision = from_hub ? std::optional(location.revision) : std::nullopt,
      .shape = checkpoint.shape(),
      .fingerprint = checkpoint.Fingerprint(),
      .codec = TextCodec(location.folder),
      .end_tokens = checkpoint.end_tokens()};
  const std::vector<TokenId>& more = model.codec.end_tokens();
  model.end_tokens.insert(model.end_tokens.end(), more.begin(), more.end());
  return model;
}

}  // namespace ridge
