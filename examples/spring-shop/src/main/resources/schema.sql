CREATE TABLE product (id INT PRIMARY KEY, name VARCHAR(100) NOT NULL, price INT NOT NULL);
CREATE TABLE review (product INT NOT NULL, body VARCHAR(200) NOT NULL);

INSERT INTO product VALUES (7, 'teapot', 1900), (8, 'teacup', 450), (9, 'kettle', 3500);
INSERT INTO review VALUES (7, 'Pours well.'), (7, 'Holds four cups.'), (9, 'Loud, but quick.');
