# A trend with a yearly cycle and a day-of-the-week effect. The column `day` holds dates.
# The default period of `fourier` is 365.25 days.
formula: y ~ x + day + fourier(day, k=3) + weekday(day)
