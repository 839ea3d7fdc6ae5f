"""The synthetic truth: a western boundary current with drifting eddies, beside a coast."""

import numpy as np

from oceanverify.cf.sphere import EARTH_RADIUS
from oceanverify.derivation.surface import EARTH_ROTATION, GRAVITY

Array = np.ndarray
Values = Array | float
METRES_PER_DEGREE = np.deg2rad(EARTH_RADIUS)
START = np.datetime64("2024-06-01", "ns")
DAYS = 60
LEADS = 3  # days
LATITUDE = np.arange(-42, -25.9, 0.5)
LONGITUDE = np.arange(150, 172.1, 0.5)
DEPTH = np.array([1.0, 25, 60, 120, 250, 500, 1000])
SYNTHETIC = {"title": "Synthetic data from the oceanverify demo", "Conventions": "CF-1.11"}


def dates(days: Values) -> Array:
    return np.asarray(START + np.round(np.asarray(days) * 86_400).astype("m8[s]"))


def sea_floor(longitude: Values, latitude: Values) -> Array:
    """Depth in metres; negative on land."""
    coast = 153.2 - 0.02 * (latitude + 28) ** 2
    island = np.hypot((longitude - 169.5) / 2.2, (latitude + 40.5) / 1.6)
    return np.asarray(np.minimum(700 * (longitude - coast), 2500 * (island - 1)).clip(max=4000))


def mean_height(longitude: Values, latitude: Values) -> Array:
    """The mean dynamic topography in metres, which rises across the boundary current."""
    return np.asarray(0.8 + 0.01 * (latitude + 26) + 0.2 * np.tanh((longitude - 154) / 2.5))


def geostrophic(eastward_slope: Array, northward_slope: Array, latitude: Values) -> Array:
    """Eastward and northward currents, from the slopes of the height in metres a degree."""
    north = np.deg2rad(latitude)
    balance = GRAVITY / (2 * EARTH_ROTATION * np.sin(north) * METRES_PER_DEGREE)
    return np.array([-balance * northward_slope, balance * eastward_slope / np.cos(north)])


class Ocean:
    """Temperature, salinity, height and currents at any day and position."""

    def __init__(self, rng: np.random.Generator, eddies: int = 40):
        self._east, self._north = rng.uniform(152, 190, eddies), rng.uniform(-43, -26, eddies)
        self._radius, self._warmth = rng.uniform(0.9, 1.8, eddies), rng.normal(0, 1.7, eddies)
        self._drift = rng.uniform(0.2, 0.4, eddies)

    def eddies(self, day: Values, longitude: Values, latitude: Values) -> Array:
        total: Values = 0.0
        for east, north, radius, warmth, drift in zip(
            self._east, self._north, self._radius, self._warmth, self._drift, strict=True
        ):
            across = np.exp(-(((longitude - east + drift * day) / radius) ** 2))
            total = total + warmth * across * np.exp(-(((latitude - north) / radius) ** 2))
        return np.asarray(total)

    def state(
        self, day: Values, depth: Values, longitude: Values, latitude: Values, error: Values = 0.0
    ) -> tuple[Array, Array]:
        """Potential temperature and salinity. `error` acts like a misplaced eddy."""
        current = 2.5 * np.exp(-(((longitude - 154) / 2.5) ** 2))
        surface = 22.5 + 0.55 * (latitude + 26) + current - 0.03 * day
        # Eddies lift and sink the thermocline, so they show most below the mixed layer.
        reach = 0.7 * np.exp(-depth / 500) + np.exp(-(((depth - 150) / 130) ** 2))
        anomaly = (self.eddies(day, longitude, latitude) + error) * reach
        temperature = 4.5 + (surface - 4.5) * np.exp(-np.maximum(depth - 40, 0) / 380) + anomaly
        return temperature, 34.3 + 0.055 * temperature + 0.04 * anomaly

    def height(
        self, day: Values, longitude: Values, latitude: Values, error: Values = 0.0
    ) -> Array:
        """Metres above the geoid. A warm eddy stands high."""
        anomaly = self.eddies(day, longitude, latitude) + error
        return mean_height(longitude, latitude) + 0.12 * anomaly

    def current(self, day: Values, longitude: Array, latitude: Array) -> Array:
        """Eastward and northward, at the surface, in m/s."""
        step = 1e-3
        east = longitude + np.array([[0], [step], [0]])
        north = latitude + np.array([[0], [0], [step]])
        here, eastward, northward = self.height(day, east, north)
        return geostrophic((eastward - here) / step, (northward - here) / step, latitude)


def persistent_noise(rng: np.random.Generator, steps: int, memory: float, cells: float) -> Array:
    """Maps of unit variance that are smooth over `cells` and autocorrelated from step to step."""
    from scipy.ndimage import gaussian_filter

    noise = gaussian_filter(
        rng.normal(size=(steps, len(LATITUDE), len(LONGITUDE))), (0, cells, cells), mode="wrap"
    )
    noise /= noise.std()
    for step in range(1, steps):
        noise[step] = memory * noise[step - 1] + np.sqrt(1 - memory**2) * noise[step]
    return np.asarray(noise)
