"""Turn the findings of a failures file into edits, once their rows are known to be unchanged."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import permutations

from rdkit import Chem, rdBase

from checks.engine.check import Check
from checks.engine.context import Context
from checks.engine.finding_log import audited_sizes, read_failures
from checks.engine.plan import Request, Selection
from checks.engine.results import Finding
from checks.engine.review import Review
from checks.engine.row_digests import RowDigests
from checks.engine.running import run_checks
from checks.options import PathLike
from checks.repairing.edits import WHOLE_ROW, Edits
from checks.reports.next_steps import RECOMPUTED
from checks.rules.registry import release_checks
from schemas.card import Card
from schemas.keys import parse_chirality_key
from schemas.kinds import KINDS
from schemas.loading.parts import decodable_rows
from schemas.loading.rows import Rows
from schemas.sources.source import ConfigFiles, Source
from threedcs_common.errors import CannotRun, listed
from threedcs_common.parallel import Executor

ABOUT_ALL_CONFORMERS = ("breach", "legacy-labels", "not-a-centre", "no-such-atom")


class FailuresFile:
    """A failures file, together with the release that it is applied to."""

    def __init__(self, path: PathLike, source: Source, card: Card, indexes: Mapping[str, Rows]) -> None:
        """Open the file. `indexes` has the index columns of each config whose rows can be edited."""
        self.path, self.indexes, self._source = path, indexes, source
        self._card, self._checks = card, release_checks(card.shape)
        sizes = {file.name: file.size for file in source.files}
        self._resized = {name for name, size in audited_sizes(path).items() if sizes.get(name) != size}
        self._claimed_digests: dict[tuple[str, int], set[str]] = defaultdict(set)
        self._lacks_digests = False
        self._about_other_rows: set[tuple[str, str, int]] = set()

    def row_of(self, found: Finding) -> tuple[str, int] | None:
        """Return the config and row of a finding, or None if it is about no row that can be edited."""
        if found.config not in self.indexes and found.like and "offset" in KINDS[found.like].model.types():
            raise CannotRun(
                f"{self.path} has findings in {found.config}; name the card file that declares it"
            )
        if found.config is None or found.config not in self.indexes or found.row is None:
            return None
        return found.config, found.row

    def rely_on(self, check: str, found: Finding, config: str, row: int) -> None:
        """Refuse a finding that is plainly of another release, and keep its digest for `verify`."""
        index = self.indexes[config]
        key = index.key(row) if 0 <= row < len(index) else "no such row"
        # A finding holds only the start of a very long key.
        if (key and key[: len(found.key or key)]) != found.key:
            raise self._stale(
                f"it has {found.key!r:.120} at {config} row {row}, where the source has {key!r:.120}"
            )
        if found.conformer is None and check in self._checks and _compares_rows(self._checks[check]):
            self._about_other_rows.add((check, found.code, row))
        if found.row_digest:
            self._claimed_digests[config, row].add(found.row_digest)
        elif found.file in self._resized:
            raise self._stale(f"{found.file} has changed")
        else:
            self._lacks_digests = True

    def verify(self, edits: Edits) -> None:
        """Refuse the file if a row has changed since the audit. Its conformers' numbers may then be wrong."""
        row_digests = RowDigests(self._source.files)
        for (config, row), claimed in sorted(self._claimed_digests.items()):
            if claimed != {row_digests.of_row(self.indexes[config].place(row))[0]}:
                key = self.indexes[config].key(row)
                raise self._stale(f"{config} row {row} ({key!r:.120}) has changed since")
        self._verify_across_rows()
        if self._lacks_digests:
            edits.remarks.append(
                f"{self.path} has findings without a row_digest, so their rows were recognised by key alone"
            )

    def _verify_across_rows(self) -> None:
        """Run again each check that compares rows, because the other row may have been mended since."""
        if not (check_ids := {check for check, _, _ in self._about_other_rows}):
            return
        context = Context(self._source, tuple(self._source.configs), self._card)
        selection = Selection.of(self._checks[check] for check in check_ids)
        audit = run_checks(Request(context, selection, Review(keeps_all=True)), Executor())
        current = {(check, one.code, one.row) for check, one in audit.log.findings()}
        for check, code, row in sorted(self._about_other_rows - current):
            raise self._stale(f"row {row} no longer has the finding {code} of {check}")

    def _stale(self, evidence: str) -> CannotRun:
        return CannotRun(f"{self.path} was written for another release: {evidence}; audit this one again")


def _compares_rows(check: Check) -> bool:
    return bool(check.config and (check.judged_at_end or check.index_step))


def drop_findings(
    failures: FailuresFile, codes: Collection[str], rekeyed: Collection[tuple[str, int]], edits: Edits
) -> None:
    """Mark the conformers that have an error or, if `codes` are given, a finding with one of those codes.

    The `rekeyed` rows are not dropped for a wrong key.
    """
    present, warnings, rigid = Counter[str](), Counter[str](), []
    for check, found in read_failures(failures.path):
        present[found.code] += 1
        is_chosen = found.code in codes if codes else found.level == "error"
        if found.waiver or (found.suspect == "key" and (found.config, found.row) in rekeyed):
            continue
        place = failures.row_of(found) if is_chosen else None
        conformer = _conformer_to_drop(found, is_named=bool(codes))
        if place is not None and found.code == "several-conformers":
            failures.rely_on(check, found, *place)
            rigid.append(place)
        elif place is not None and conformer is not None:
            failures.rely_on(check, found, *place)
            edits.configs[place[0]].drops[place[1]].add(conformer)
        elif found.level == "error" or is_chosen:
            edits.other_errors[check, found.code].append(found.row)
        elif found.config in failures.indexes and found.row is not None:
            warnings[found.code] += 1
    for code in (code for code in codes if code not in present):
        raise CannotRun(
            f"{failures.path} has no finding with the code {code!r}; it has {listed(present, 40)}"
        )
    failures.verify(edits)
    for config, row in rigid:  # A rigid molecule keeps the first of its conformers that has no other fault.
        drops, count = edits.configs[config].drops[row], failures.indexes[config].value("n_conformers", row)
        drops.update([conformer for conformer in range(count or 0) if conformer not in drops][1:])
    if warnings and not codes:
        counts = ", ".join(f"{code} ({count:,})" for code, count in warnings.most_common())
        edits.remarks.append(f"warnings are dropped only if --code names them: {counts}")


def _conformer_to_drop(found: Finding, *, is_named: bool) -> int | None:
    """Return the conformer to drop for a finding, `WHOLE_ROW`, or None if nothing is dropped.

    A finding that names no conformer drops its row only if every conformer is at fault, or if the user named
    its code with `--code`.
    """
    if found.suspect == "key" or found.code in ABOUT_ALL_CONFORMERS:
        return WHOLE_ROW
    if found.conformer is None and is_named and found.code not in (*RECOMPUTED, "length-mismatch"):
        return WHOLE_ROW
    return found.conformer


def expected_keys(failures: FailuresFile, edits: Edits) -> dict[tuple[str, int], str]:
    """Return the key that each row's coordinates call for, by config and row."""
    keys: dict[tuple[str, int], str] = {}
    for check, found in read_failures(failures.path):
        if found.expected_key and not found.waiver and (place := failures.row_of(found)):
            failures.rely_on(check, found, *place)
            old, new = parse_chirality_key(found.key), parse_chirality_key(found.expected_key)
            if not old or not new or (old.mol_id, old.en_id) != (new.mol_id, new.en_id):
                raise CannotRun(
                    f"{failures.path}: {found.expected_key!r:.120} cannot replace {found.key!r:.120}"
                )
            keys[place] = found.expected_key
    if not keys:
        raise CannotRun(
            f"{failures.path} has no finding with an expected_key; `audit --failures` writes one for each "
            "row whose conformers agree with each other against their key"
        )
    failures.verify(edits)
    return keys


def rekey_rows(files: ConfigFiles, index: Rows, wanted: Mapping[int, str], edits: Edits) -> None:
    """Give these rows their new keys, unless that would newly list a key or a stereoisomer twice.

    Rows of one parent may have the same labels if they differ at a double bond, which no key states.
    """
    own, all_keys = edits.configs[files.config], index.keys.to_pylist()
    parents = {key.partition("::")[0] for key in wanted.values()}
    old_keys = {
        row: key
        for row, key in enumerate(all_keys)
        if key and key.partition("::")[0] in parents and not own.drops_row(row)
    }
    smiles = _stereo_smiles(files, old_keys)
    own.new_keys = {row: key for row, key in wanted.items() if row in old_keys}
    # Two rows may exchange their labels, so the result is judged as a whole. A row that keeps its old key can
    # then stand in the way of another, so this repeats until no row does.
    old_pairs = _twins(old_keys, smiles)
    while True:
        new_pairs = _twins(old_keys | own.new_keys, smiles) - old_pairs
        twins = {row: twin for row, twin in sorted(new_pairs) if row in own.new_keys}
        if not twins:
            return
        for row, twin in twins.items():
            key = own.new_keys.pop(row)
            edits.remarks.append(f"{files.config} row {row} keeps its key: {key} would duplicate row {twin}")


def _twins(keys: Mapping[int, str], smiles: Mapping[int, str | None]) -> set[tuple[int, int]]:
    """Return the pairs of rows, in both orders, that have one key or are one stereoisomer."""
    groups: dict[object, list[int]] = defaultdict(list)
    for row, key in keys.items():
        groups[key].append(row)
        if parsed := parse_chirality_key(key):
            groups[parsed.mol_id, frozenset(parsed.centres), smiles.get(row)].append(row)
    return {pair for rows in groups.values() for pair in permutations(rows, 2)}


def _stereo_smiles(files: ConfigFiles, wanted: Collection[int]) -> dict[int, str | None]:
    """Return the isomeric SMILES of each row's first conformer, or None where RDKit cannot read it."""
    found: dict[int, str | None] = {}
    first_row = 0
    for rows in decodable_rows(files, ["mol_blocks"]):
        for row in (row for row in range(len(rows)) if first_row + row in wanted):
            blocks = rows.value("mol_blocks", row)
            with rdBase.BlockLogs():
                molecule = Chem.MolFromMolBlock(blocks[0]) if blocks and blocks[0] else None
            found[first_row + row] = None if molecule is None else Chem.MolToSmiles(molecule)
        first_row += len(rows)
    return found
