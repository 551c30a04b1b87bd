"""A plain decoder for pages of glyphs, written from docs/format/structure.md."""

import numpy as np
from reference import category


def decode(fields, shape, model):
    glyph_count, stamp_count = fields.varint(), fields.varint()
    heights, widths, drops, befores, afters = (fields.list(glyph_count) for _ in range(5))
    stamps = [fields.list(stamp_count) for _ in range(3)]
    (sheet,) = category.decode(fields.section(), (1, max(heights), sum(widths) + glyph_count), 1, model)
    guide, line, x = np.zeros((shape[0] * shape[1], shape[2]), int), 0, 0
    for glyph, down, right in zip(*stamps, strict=True):
        line, x = line + down, x + befores[glyph] + right
        picture = sheet[: heights[glyph], sum(widths[:glyph]) + glyph :][:, : widths[glyph]]
        guide[line + drops[glyph] :, x:][: heights[glyph], : widths[glyph]] |= picture
        x += widths[glyph] + afters[glyph]
    return category.Walk(fields.data, (2, *guide.shape), 1, model).run(guide)[1].reshape(shape)
