"""The distributions of y. Each is one object in one file, and a line in this registry."""

from sk_aic._families.base import Family
from sk_aic._families.beta import Beta
from sk_aic._families.binomial import Binomial
from sk_aic._families.cox import Cox
from sk_aic._families.gamma import Gamma
from sk_aic._families.gaussian import Gaussian
from sk_aic._families.lognormal import Lognormal
from sk_aic._families.multinomial import Multinomial
from sk_aic._families.negative_binomial import NegativeBinomial
from sk_aic._families.ordinal import Ordinal
from sk_aic._families.poisson import Poisson
from sk_aic._families.tweedie import Tweedie
from sk_aic._families.zero_inflated import ZeroInflated

DEFAULT = Gaussian()
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        DEFAULT,
        Binomial(),
        Multinomial(),
        Poisson(),
        NegativeBinomial(),
        Gamma(),
        Lognormal(),
        Cox(),
        ZeroInflated(Poisson()),
        ZeroInflated(NegativeBinomial()),
        Ordinal(),
        Beta(),
        Tweedie(),
    )
}
# The one for two labels, and the one for more: what a message offers for a y of labels.
FOR_LABELS = (Binomial.name, Multinomial.name)
