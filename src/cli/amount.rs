//! An amount of money as it is typed, such as `2.50`, `$3` or `4 EUR`.

use std::str::FromStr;

use anyhow::{Result, ensure};

use crate::cost::Currency;

const SPELLINGS: [(&str, Currency); 4] =
    [("EUR", Currency::Eur), ("€", Currency::Eur), ("USD", Currency::Usd), ("$", Currency::Usd)];

#[derive(Clone, Copy)]
pub(super) struct Amount {
    pub(super) value: f64,
    /// `None` stands for the repository's.
    currency: Option<Currency>,
}

impl Amount {
    pub(super) fn require_currency(self, of_prices: Currency) -> Result<()> {
        let typed = self.currency.unwrap_or(of_prices);
        ensure!(typed == of_prices, "--max-cost is in {typed}, and this repository's prices are in {of_prices}");
        Ok(())
    }
}

impl FromStr for Amount {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut number = text.to_uppercase();
        let mut currency = None;
        if let Some((spelling, named)) = SPELLINGS.into_iter().find(|(spelling, _)| number.contains(spelling)) {
            number = number.replace(spelling, "");
            currency = Some(named);
        }
        match number.trim().parse::<f64>() {
            Ok(value) if value.is_finite() && value >= 0.0 => Ok(Self { value, currency }),
            _ => Err("give an amount with a decimal point, such as 2.50"),
        }
    }
}
