"""Maps `configs/` and `projects/` into the package. Everything else is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[
        *find_packages(include=["slowvid", "slowvid.*"]),
        "slowvid.configs",
        "slowvid.projects",
        *(f"slowvid.projects.{name}" for name in find_packages("projects")),
    ],
    package_dir={"slowvid.configs": "configs", "slowvid.projects": "projects"},
    package_data={"": ["**/*.yaml", "**/*.html"], "slowvid": ["py.typed"]},
    include_package_data=False,
)
