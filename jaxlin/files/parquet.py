"""Parquet files, through DuckDB."""

import shutil
from pathlib import Path

from jaxlin.files import duck, limits
from jaxlin.files.errors import InputError, listing, log
from jaxlin.files.frames import FrameTable
from jaxlin.files.table import Dialect

NESTED = "STRUCT", "MAP", "UNION", "VARIANT"


def read_parquet(path: Path, dialect: Dialect) -> FrameTable:
    remedy = "Use fewer rows or columns."
    limits.require_entries(path.stat().st_size // 8, f"Reading {path}", remedy)
    with duck.opened(lambda copy: shutil.copyfile(path, copy), str(path)) as (connection, file):
        table = f"read_parquet({file}, hive_partitioning = false)"
        try:
            types = {
                row[0]: row[1] for row in connection.execute(f"DESCRIBE FROM {table}").fetchall()
            }
            ((size,),) = connection.execute(f"SELECT count(*) FROM {table}").fetchall()
            limits.require_entries(size * len(types), f"The cells of {path}", remedy)
            nested = [n for n, kind in types.items() if kind.startswith(NESTED) or kind[-1] == "]"]
            flat = [f"#{place + 1}" for place, name in enumerate(types) if name not in nested]
            if not size or not flat:
                raise InputError(f"{path} has no rows of plain values.")
            columns = connection.execute(f"SELECT {', '.join(flat)} FROM {table}").fetchnumpy()
        except duck.failure() as error:
            cause = str(error).splitlines()[0].replace(file, "it")
            raise InputError(f"{path} is damaged, or is not Parquet: {cause}") from error
    if nested:
        log.warning(f"{path}: left out {listing(nested)}, whose cells hold several values each.")
    return FrameTable(str(path), columns, dialect)
