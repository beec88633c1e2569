// Running and comparing recipes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "common/formats/storage_reader.h"
#include "common/layout/piece.h"

namespace weightd {

// Where in a file the recipe's bytes lie just as they are served, if they do.
inline std::optional<FileRange> PlainRange(const Recipe& recipe,
                                           std::span<const Storage> storages) {
  if (recipe.pieces.size() != 1 || !IsPlain(recipe.pieces[0])) return std::nullopt;
  const Piece& piece = recipe.pieces[0];
  const Storage& storage = storages[piece.storage];
  if (storage.inflated_length) return std::nullopt;
  return FileRange{storage.range.source, storage.range.offset + piece.source_offset, recipe.nbytes};
}

// The bytes of stored elements that the recipe is made from.
uint64_t SourceBytes(const Recipe& recipe);

// Makes any part of a recipe's output: `out.size()` bytes from `offset`, both whole elements.
// Thread-safe. The caller checks afterwards that the files are unchanged.
Status ReadRecipe(const Recipe& recipe, const StorageReader& storages, uint64_t offset,
                  MutableBytes out);

}  // namespace weightd
