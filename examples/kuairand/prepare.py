"""Turn the KuaiRand files into two event logs, a Feast repo and a config.

    python examples/kuairand/prepare.py KUAIRAND_DIR OUT

KuaiRand is by Gao et al., "KuaiRand: An Unbiased Sequential Recommendation Dataset with Randomly
Exposed Videos", CIKM 2022, under CC BY-SA 4.0.
"""

import argparse
import os
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

import duckdb

from ops.feast_repo import create_repo

USER_FEATURES = ["user_active_degree", "follow_user_num_range", "fans_user_num_range", "register_days_range"]
# The tables have no times of their own, so their values count as known from before the first log.
KNOWN_SINCE = datetime(2022, 1, 1, tzinfo=UTC)


def read(folder: Path, pattern: str) -> duckdb.DuckDBPyRelation:
    files = sorted(str(path) for ending in (".csv", ".csv.gz") for path in folder.rglob(pattern + ending))
    if not files:
        sys.exit(f"{folder} has no {pattern}.csv")
    return duckdb.read_csv(files, all_varchar=True)


def write_logs(folder: Path, out: Path) -> None:
    log = read(folder, "log_standard_*").project("*, row_number() OVER () AS line")  # noqa: F841
    first_rows = duckdb.sql("""
        SELECT user_id::BIGINT AS user_id, video_id::BIGINT AS video_id, time_ms::BIGINT AS time_ms,
            tab::BIGINT AS tab, duration_ms::BIGINT AS duration_ms, is_click, play_time_ms::BIGINT AS play_time_ms
        FROM log QUALIFY row_number() OVER (PARTITION BY user_id, video_id, time_ms ORDER BY line) = 1
        ORDER BY line""")
    key = "user_id, video_id, time_ms"
    first_rows.project(f"{key}, tab, duration_ms").to_parquet(str(out / "impressions.parquet"))
    # The log has no click time. The end of the play stands in for it.
    clicks = first_rows.filter("is_click = '1'").project(f"{key}, time_ms + play_time_ms AS clicked_ms")
    clicks.to_parquet(str(out / "clicks.parquet"))


def write_feast_repo(folder: Path, repo: Path) -> None:

    known = f"'{KNOWN_SINCE.isoformat()}'::TIMESTAMPTZ AS event_timestamp"
    users = read(folder, "user_features_*").project(f"user_id::BIGINT AS user_id, {', '.join(USER_FEATURES)}, {known}")
    videos = read(folder, "video_features_basic_*").project(f"""
        video_id::BIGINT AS video_id, author_id::BIGINT AS author_id, video_type, upload_type,
        string_split(tag, ',') AS tag, {known}""")
    create_repo(repo, {"users": users.to_arrow_table(), "videos": videos.to_arrow_table()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=os.environ.get("KUAIRAND_DIR"), metavar="KUAIRAND_DIR")
    parser.add_argument("out", type=Path, metavar="OUT")
    arguments = parser.parse_args()
    if arguments.folder is None:
        parser.error("name the KuaiRand folder, or set KUAIRAND_DIR")
    arguments.out.mkdir(parents=True, exist_ok=True)
    write_logs(arguments.folder, arguments.out)
    write_feast_repo(arguments.folder, arguments.out / "feature_repo")
    shutil.copyfile(Path(__file__).with_name("freshrank.yaml"), arguments.out / "freshrank.yaml")
    print(f"wrote impressions.parquet, clicks.parquet, feature_repo and freshrank.yaml to {arguments.out}")


if __name__ == "__main__":
    main()
