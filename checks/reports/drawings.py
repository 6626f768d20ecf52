"""Draw the molecule behind a finding."""

import base64
from collections.abc import Iterable
from html import escape
from typing import NamedTuple

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdDepictor
from rdkit.Chem.Draw import rdMolDraw2D

from checks.engine.results import Depiction
from checks.rules.shared.shape_rules import SHAPE_CODES
from molblocks.blocks import HYDROGEN
from molblocks.cip import pinned_stereo_settings
from molblocks.slow_grammar import read_molecule

WIDTH, HEIGHT, MARGIN = 340, 230, 18
MARK = (1.0, 0.72, 0.68)
THIS_COLOUR, OTHER_COLOUR, BOND_COLOUR = "#c62f26", "#2463b8", "#596376"
VIEWS = {(0, 1): "Its own coordinates, seen from above", (0, 2): "The same, seen from the side"}


class Picture(NamedTuple):
    uri: str
    """The image as a data URI. Inline SVG could make text from a MolBlock part of the page."""
    caption: str


def _picture(svg: str, caption: str) -> Picture:
    return Picture(f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}", caption)


def _formula(molecule: Chem.Mol, marked: tuple[int, ...]) -> str:
    """Return the structural formula as SVG, with the marked atoms highlighted and numbered."""
    molecule = Chem.Mol(molecule)
    for index in marked:
        molecule.GetAtomWithIdx(index).SetProp("atomNote", str(index))
    for atom in molecule.GetAtoms():
        if atom.GetAtomicNum() == HYDROGEN:
            atom.SetNoImplicit(True)  # RDKit would draw a loose hydrogen as H2.
    with pinned_stereo_settings():
        molecule.UpdatePropertyCache(strict=False)
        if Chem.SanitizeMol(Chem.Mol(molecule), catchErrors=True) == Chem.SanitizeFlags.SANITIZE_NONE:
            Chem.SanitizeMol(molecule)
            Chem.AssignStereochemistryFrom3D(molecule)
            if all(molecule.GetAtomWithIdx(index).GetAtomicNum() > 1 for index in marked):
                molecule = Chem.RemoveHs(molecule)
        rdDepictor.Compute2DCoords(molecule)
        drawer = rdMolDraw2D.MolDraw2DSVG(WIDTH, HEIGHT)
        drawer.drawOptions().annotationFontScale = 0.8
        atoms = [atom.GetIdx() for atom in molecule.GetAtoms() if atom.HasProp("atomNote")]
        drawer.DrawMolecule(molecule, highlightAtoms=atoms, highlightAtomColors=dict.fromkeys(atoms, MARK))
    drawer.FinishDrawing()
    return str(drawer.GetDrawingText())


def _overlay(this: Chem.Mol, other: Chem.Mol) -> str | None:
    """Return an SVG of two conformers' heavy atoms, superposed and seen along their thinnest axis.

    Return None if they have different numbers of heavy atoms, or fewer than three.
    """
    pair = (other, this)
    heavy = [[atom.GetIdx() for atom in molecule.GetAtoms() if atom.GetAtomicNum() > 1] for molecule in pair]
    if len(heavy[0]) != len(heavy[1]) or len(heavy[0]) < 3:
        return None
    first, second = (m.GetConformer().GetPositions()[atoms] for m, atoms in zip(pair, heavy, strict=True))
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    left, _, right = np.linalg.svd(second.T @ first)
    second = second @ (left * [1, 1, np.sign(np.linalg.det(left @ right))]) @ right
    flat = np.stack([first, second]) @ np.linalg.svd(first)[2][:2].T
    half = np.array([WIDTH, HEIGHT]) / 2
    flat = half + flat * np.min((half - MARGIN) / np.maximum(np.abs(flat).max(axis=(0, 1)), 1.0))
    paths = []
    for molecule, atoms, points, colour, width in zip(
        pair, heavy, flat, (OTHER_COLOUR, THIS_COLOUR), (7, 3), strict=True
    ):
        spots = {atom: f"{x:.1f} {y:.1f}" for atom, (x, y) in zip(atoms, points, strict=True)}
        ends = ((bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds())
        lines = "".join(f"M{spots[a]}L{spots[b]}" for a, b in ends if a in spots and b in spots)
        paths.append(f'<path d="{lines}" stroke="{colour}" stroke-width="{width}" stroke-linecap="round"/>')
    return _svg(paths)


def _as_placed(molecule: Chem.Mol, marked: tuple[int, ...], axes: tuple[int, int]) -> str:
    """Return an SVG of the atoms where the block puts them, seen along one of the conformer's main axes."""
    xyz = molecule.GetConformer().GetPositions()
    xyz -= xyz.mean(axis=0)
    flat = xyz @ np.linalg.eigh(xyz.T @ xyz)[1][:, ::-1][:, axes]
    half, middle = np.array([WIDTH, HEIGHT]) / 2, (flat.max(axis=0) + flat.min(axis=0)) / 2
    flat = half + (flat - middle) * np.min((half - MARGIN) / np.maximum(np.ptp(flat, axis=0) / 2, 1.5))
    shapes = []
    for bond in molecule.GetBonds():
        ends = [bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()]
        colour, width = (THIS_COLOUR, 3) if set(ends) <= set(marked) else (BOND_COLOUR, 1.5)
        (x1, y1), (x2, y2) = flat[ends]
        shapes.append(
            f'<path d="M{x1:.1f} {y1:.1f}L{x2:.1f} {y2:.1f}" stroke="{colour}" stroke-width="{width}"/>'
        )
    for index in marked:
        (x, y), symbol = flat[index], molecule.GetAtomWithIdx(index).GetSymbol()
        shapes.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{THIS_COLOUR}"/>')
        shapes.append(
            f'<text x="{x:.1f}" y="{y - 7:.1f}" text-anchor="middle" font-family="sans-serif" font-size="13">'
            f"{escape(symbol)}{index}</text>"
        )
    return _svg(shapes)


def _svg(shapes: Iterable[str]) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}">'
        f'<rect width="100%" height="100%" fill="#fff"/>{"".join(shapes)}</svg>'
    )


def _plain_smiles(molecule: Chem.Mol) -> str:
    return str(Chem.MolToSmiles(molecule, isomericSmiles=False))


def pictures_of(depiction: Depiction, code: str = "") -> list[Picture]:
    """Return a finding's pictures, or none if RDKit cannot draw it, so that the report survives.

    A structural formula would tidy away a fault of shape, so that is drawn from the block's coordinates.
    """
    this = read_molecule(depiction.molblock)
    other = read_molecule(depiction.other_molblock) if depiction.other_molblock else None
    if this is None:
        return []
    try:
        if code in SHAPE_CODES:
            return [_picture(_as_placed(this, depiction.atoms, axes), view) for axes, view in VIEWS.items()]
        with rdBase.BlockLogs():
            caption = "This conformer" + (", with the atoms in question marked" if depiction.atoms else "")
            pictures = [_picture(_formula(this, depiction.atoms), caption)]
            if other and _plain_smiles(other) != _plain_smiles(this):
                pictures.append(_picture(_formula(other, ()), "The conformer it was compared with"))
            elif other and (overlay := _overlay(this, other)):
                pictures.append(
                    _picture(overlay, "The pair superposed: this conformer in red, the other in blue")
                )
            return pictures
    except (RuntimeError, ValueError, np.linalg.LinAlgError):
        return []
