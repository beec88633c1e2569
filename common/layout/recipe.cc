#include "common/layout/recipe.h"

#include <algorithm>

#include "common/layout/bands.h"
#include "common/layout/piece.h"
#include "common/layout/piece_reader.h"

namespace weightd {

uint64_t SourceBytes(const Recipe& recipe) {
  uint64_t total = 0;
  for (const Piece& piece : recipe.pieces) {
    total += ElementBytes(piece.source_dtype) * ElementCount(piece.shape);
  }
  return total;
}

Status ReadRecipe(const Recipe& recipe, const StorageReader& storages, uint64_t offset,
                  MutableBytes out) {
  const uint64_t end = offset + out.size();
  const auto cuts_an_element = [&](const Piece& piece) {
    return (offset | end) % ElementBytes(piece.target_dtype) != 0;
  };
  if (end > recipe.nbytes || std::ranges::any_of(recipe.pieces, cuts_an_element)) {
    return ArgumentError("bytes {} to {} are not whole elements of a tensor of {} bytes", offset,
                         end, recipe.nbytes);
  }
  if (recipe.bands && out.size() < recipe.bands->band_bytes()) {
    return recipe.bands->Read(recipe, storages, offset, out);
  }
  Status status;
  for (const Piece& piece : recipe.pieces) {
    Clip(piece, offset, end, [&](Piece part) {
      std::byte* const first = out.data() + (part.target_offset - offset);
      if (status.ok()) status = ReadPiece(std::move(part), storages, first);
    });
  }
  return status;
}

}  // namespace weightd
