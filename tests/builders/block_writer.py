"""Write millions of distinct MolBlocks quickly: RDKit's text, with new coordinates in each."""

import numpy as np
import pyarrow as pa

from checks.sample.faults import FIRST_ATOM, coordinates
from molblocks.jit import kernel

ATOM_LINE = 70


class Templates:
    """MolBlocks as RDKit wrote them, flattened for the kernels."""

    def __init__(self, blocks):
        self.text = np.frombuffer("".join(blocks).encode(), np.uint8)
        self.text_start = np.cumsum([0, *map(len, blocks)])
        self.body = np.array([len("\n".join(block.split("\n")[:FIRST_ATOM])) + 1 for block in blocks])
        geometries = [coordinates(block) for block in blocks]
        self.xyz = np.concatenate(geometries)
        self.atom_start = np.cumsum([0, *map(len, geometries)])

    def render(self, chosen, xyz):
        """A string array with template `chosen[i]` at the next of the coordinates."""
        offsets = np.concatenate([[0], np.cumsum(np.diff(self.text_start)[chosen])])
        text = _render(self.text, self.text_start, self.body, np.diff(self.atom_start), chosen, xyz, offsets)
        return pa.StringArray.from_buffers(
            len(chosen), pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(text)
        )


@kernel
def _render(text, text_start, body, atoms, chosen, xyz, offsets):
    out, atom = np.empty(offsets[-1], np.uint8), 0
    for block, template in enumerate(chosen):
        source, target = np.uint64(text_start[template]), np.uint64(offsets[block])
        for at in range(np.uint64(offsets[block + 1] - offsets[block])):
            out[target + at] = text[source + at]
        for line in range(atoms[template]):
            for axis in range(3):
                field = offsets[block] + body[template] + line * ATOM_LINE + axis * 10
                digits = np.int64(np.rint(abs(xyz[atom, axis]) * 10_000))
                sign = xyz[atom, axis] < 0
                for at in range(9, -1, -1):
                    if at == 5:
                        out[field + at] = 46  # .
                    elif digits or at >= 4:
                        out[field + at], digits = 48 + digits % 10, digits // 10
                    else:
                        out[field + at], sign = 45 if sign else 32, False  # - or a space
            atom += 1
    return out


@kernel
def _turn(point, origin, axis, angle):
    x, y, z = point[0] - origin[0], point[1] - origin[1], point[2] - origin[2]
    cosine, sine = angle
    along = (axis[0] * x + axis[1] * y + axis[2] * z) * (1 - cosine)
    return (
        origin[0] + x * cosine + (axis[1] * z - axis[2] * y) * sine + axis[0] * along,
        origin[1] + y * cosine + (axis[2] * x - axis[0] * z) * sine + axis[1] * along,
        origin[2] + z * cosine + (axis[0] * y - axis[1] * x) * sine + axis[2] * along,
    )


@kernel
def _unit(x, y, z):
    length = np.sqrt(x * x + y * y + z * z)
    return x / length, y / length, z / length


@kernel
def posed(xyz, atom_start, chosen, bonds, moves, degrees, jitter, rng):
    """Each chosen template with its `moves` atoms turned about its bond, jittered, and tumbled at random."""
    out, at = np.empty(((atom_start[chosen + 1] - atom_start[chosen]).sum(), 3)), 0
    for block, template in enumerate(chosen):
        b, c = atom_start[template] + bonds[template, 0], atom_start[template] + bonds[template, 1]
        pivot = xyz[b, 0], xyz[b, 1], xyz[b, 2]
        bond = _unit(xyz[c, 0] - pivot[0], xyz[c, 1] - pivot[1], xyz[c, 2] - pivot[2])
        twist, spin = np.radians(degrees[block]), rng.random() * 2 * np.pi
        twists, spins = (np.cos(twist), np.sin(twist)), (np.cos(spin), np.sin(spin))
        tumble = _unit(rng.random() - 0.5, rng.random() - 0.5, rng.random() - 0.5)
        for atom in range(atom_start[template], atom_start[template + 1]):
            point = xyz[atom, 0], xyz[atom, 1], xyz[atom, 2]
            if moves[atom]:
                point = _turn(point, pivot, bond, twists)
            point = _turn(point, (0.0, 0.0, 0.0), tumble, spins)
            for axis in range(3):
                out[at, axis] = point[axis] + jitter * (rng.random() - 0.5)
            at += 1
    return out
