"""The `cases` block of suite.yaml."""

from eval_pipeline.core.common.settings import Settings


class CaseSource(Settings, frozen=True, kw_only=True):
    """Where the cases are. A column that is not named here is looked for under its role's own name."""

    file: str
    id: str | None = None
    input: str | list[str] = "input"
    reference: str | None = None
    family: str | None = None
    files: list[str] = []  # columns that name files, whose content is part of the case
    json: list[str] | None = None
    split: dict[str, str] = {}  # for each column of joined lists, its separator
    encoding: str | None = None
    where: str | None = None  # the rows that are cases
    first_choice: int | None = None  # where references number the choices, the number that means A
    case_sensitive: list[str] = []  # columns whose values are meant to differ by letter case or spaces

    def __post_init__(self) -> None:
        if not self.input:
            raise ValueError("`input` is empty. Name the column or columns that the system sees.")
        if self.first_choice not in (None, 0, 1):
            raise ValueError("`first_choice` is the number that means the choice A. Write 0 or 1.")
        if not all(self.split.values()):
            raise ValueError("a separator under `split` is empty. Write it in quotes, as in {answers: ';'}.")

    @property
    def inputs(self) -> list[str]:
        return [self.input] if isinstance(self.input, str) else self.input

    @property
    def role_columns(self) -> list[tuple[str, str]]:
        """Each role with the name of its column, whether or not the table has that."""
        single = [(role, getattr(self, role) or role) for role in ("id", "reference", "family")]
        return [*single, *(("input", name) for name in self.inputs)]

    @property
    def header(self) -> list[str]:
        """The columns by which a sheet's header is known."""
        return [self.id or "id", *self.inputs, self.reference or "reference"]
