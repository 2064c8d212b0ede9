"""Common German names, from Faker."""

from functools import cache


@cache
def first_names() -> frozenset[str]:
    from faker.providers.person import de_AT, de_CH, de_DE

    own = (name for x in (de_AT, de_CH, de_DE) for name in x.Provider.first_names)
    return frozenset(name for name in own if name.isalpha())


@cache
def surnames() -> frozenset[str]:
    from faker.providers.person import de_DE

    return frozenset(name for name in de_DE.Provider.last_names if name.isalpha())
