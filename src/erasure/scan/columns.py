"""What a column of a request file holds, going by its header."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterable

from ..model.values import EMAIL, ID, NAME, PHONE_NUMBER, POSTAL_ADDRESS

HEADER_WITHIN = 30  # rows; those above the header are a title

# The roles of a column, besides the kinds of value.
FIRST_NAME, SECOND_NAME, LAST_NAME = "first name", "middle name", "last name"
HOUSE_NUMBER, ADDRESS_PART, STATE = "house number", "part of an address", "state"
USER_ID = "user id"  # the application's own, which also serves as --user
BARE_ID = "id of a person or a ticket"
TICKET, STAFF, OTHER_COLUMN = "ticket", "somebody else", "not a person's"

# English, German, French, Spanish, Portuguese, Italian, Dutch, Polish, Nordic, Turkish, Russian, Arabic,
# Hindi, Chinese, Japanese and Korean. Letter case, accents, spaces and punctuation make no difference.
HEADER_WORDS = {
    TICKET: "ticket request case reference ref dsr dsar issue key vorgang vorgangs anfrage fall aktenzeichen "
    "demande dossier solicitud caso chamado protocolo richiesta pratica verzoek zgłoszenie ärende talep "
    "заявка тикет обращение 工单 チケット 受付 티켓 접수",
    USER_ID: "user-id uid user-uuid benutzer-id nutzer-id id-utilisateur identifiant-utilisateur "
    "id-usuario id-de-usuario id-do-usuário id-utente gebruikers-id id-użytkownika kullanıcı-id "
    "id-пользователя 用户id ユーザーid 사용자id",
    ID: "account-id account-number login username handle benutzername nom-d'utilisateur nombre-de-usuario "
    "gebruikersnaam логин имя-пользователя 用户名 ユーザー名 아이디 iban ip-address",
    FIRST_NAME: "first first-name given-name forename vorname prénom primeiro-nome voornaam imię förnamn "
    "fornavn etunimi ad adı 名",
    SECOND_NAME: "middle middle-name tussenvoegsel segundo-nombre отчество",
    LAST_NAME: "last last-name family-name surname maiden-name nachname familienname geburtsname "
    "nom-de-famille apellido apellido-paterno "
    "sobrenome apelido cognome achternaam nazwisko efternamn etternavn efternavn "
    "sukunimi soyad soyadı фамилия 姓 성",
    NAME: "name subject-name betroffene-person "
    "alias nom nombre nome naam namn navn nimi isim имя фио الاسم नाम 姓名 名字 氏名 名前 お名前 "
    "이름 성명 first-and-last-name vor-und-nachname nom-et-prénom nom-prénom nombre-y-apellidos "
    "nome-e-cognome imię-i-nazwisko ad-soyad adı-soyadı",
    EMAIL: "email mail email-address mail-address email-adresse adresse-email courriel correo "
    "correo-electrónico e-post e-posta почта 邮箱 电子邮件 电子邮箱 メール メールアドレス 이메일",
    PHONE_NUMBER: "phone telephone tel mobile cell fax whatsapp telefon handy mobil rufnummer portable "
    "teléfono móvil celular telefone cellulare telefoon telefonu "
    "телефон телефона الهاتف 电话 手机 電話 携帯 전화 휴대폰",
    ADDRESS_PART: "address-2 address-3 address-line-2 address-line-3 street-2 apartment adresszusatz city "
    "town postcode postal-code zip zip-code "
    "zip-postal-code plz postleitzahl ort wohnort stadt ville code-postal ciudad "
    "localidad código-postal cp cidade cep città comune cap plaats woonplaats miasto kod-pocztowy "
    "postnummer şehir город индекс 城市 邮编 市区町村 郵便番号 우편번호",
    HOUSE_NUMBER: "house-number house-no street-number hausnummer hausnr huisnummer civico дом",
    STATE: "state province",
    POSTAL_ADDRESS: "address address-line street street-address adresse anschrift straße "
    "straße-und-hausnummer rue dirección domicilio calle endereço morada rua indirizzo via adres straat "
    "ulica adress osoite адрес улица العنوان पता 地址 住所 주소",
    OTHER_COLUMN: "date time received created updated due deadline status type request-type priority channel "
    "subject description note comment remark reason country language company organization group tags datum "
    "eingang land betreff bemerkung statut pays fecha estado país data stato дата статус 日期 状态 日付 상태",
}
# What may stand before or after those words: whose it is, which of several, and "number".
PERSON_WORDS = (
    "customer user client member person patient employee kunde kunden benutzer nutzer mitglieds "
    "utilisateur cliente usuario utente klant gebruiker klienta müşteri клиента пользователя 客户 用户 顧客 "
    "会員 고객 회원"
)
# A "requester id" is the help desk's own number, and the application may have given it to somebody else.
REQUESTER_WORDS = "requester requestor contact data-subject antragsteller betroffene demandeur solicitante"
WHICH_WORDS = (
    "full display legal former previous old new other home work private personal primary secondary "
    "alternate alternative postal mailing billing shipping delivery mobile cell of the s vollständiger "
    "voller privat liefer rechnungs complet completo volledige полное de du del do des der"
)
NUMBER_WORDS = "id uuid key number no nr n nummer numéro identifiant код номер 编号 号码 号 番号 번호"
STAFF_WORDS = (
    "agent assignee assigned owner handler handled-by processed-by created-by updated-by closed-by submitter "
    "approved-by approver reviewer operator staff manager dpo bearbeiter zuständig responsable behandelaar "
    "исполнитель 处理人 担当 담당"
)


def header_key(header: str) -> str:
    letters = unicodedata.normalize("NFKD", header.casefold().replace("ı", "i"))
    return "".join(filter(str.isalnum, letters))


def any_of(*lists: str) -> str:
    return f"(?:{'|'.join(header_key(word) for words in lists for word in words.split())})"


@functools.cache
def header_patterns() -> list[tuple[str, re.Pattern[str]]]:
    """Role, and the headers that have it. The first that fits wins."""
    person, number = any_of(PERSON_WORDS), any_of(NUMBER_WORDS)
    around = any_of(PERSON_WORDS, REQUESTER_WORDS, WHICH_WORDS) + "{0,4}"
    patterns = {STAFF: f".*{any_of(STAFF_WORDS)}.*|cc", BARE_ID: number}
    for role, words in HEADER_WORDS.items():
        beside = any_of(WHICH_WORDS, NUMBER_WORDS) + "{0,3}" if role in (TICKET, PHONE_NUMBER) else ""
        patterns[role] = rf"{beside}{around}{any_of(words)}{around}{beside}\d?"
    patterns[ID] += f"|{around}{person}{around}{number}|{number}{around}{person}"  # customer no, id du client
    patterns[NAME] += f"|{any_of(PERSON_WORDS, REQUESTER_WORDS)}"
    return [(role, re.compile(pattern)) for role, pattern in patterns.items()]


@functools.lru_cache(4096)
def header_role(header: str) -> str:
    """Empty where it is not known. A remark in brackets counts only if it names staff."""
    keys = header_key(header[:80]), header_key(re.sub(r"\(.*\)", "", header[:80]))
    return next((role for key in keys for role, fits in header_patterns() if fits.fullmatch(key)), "")


def known_headers(cells: Iterable[str]) -> int:
    return sum(header_role(cell) not in ("", STAFF) for cell in cells if "@" not in cell)
